"""One array with settings beside it, under whatever names: MUST's `param`, loose .mat, .npy, .npz, HDF5."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..acquisition import Acquisition
from ..errors import InputError
from .axes import given_axes, infer_axes, spelled
from .channel_data import ChannelData, Setting, shots_of, stated
from .containers import Container
from .geometry import check_focus, linear_array, plane_waves, unsupported
from .settings import Settings, flag
from .signs import check_start_sign
from .spectrum import echo_frequency
from .transmits import firing_notes
from .tree import Node

# Matched against names in lower case, without underscores and spaces.
_NAMES = {
    "sampling_frequency_hz": "(fs|fsampling|sampl(e|ing)(freq|frequency|rate))(hz)?",
    "center_frequency_hz": "(fc|f0|fcentral|cent(er|re|ral)(freq|frequency))(hz)?",
    "pitch_m": "(element)?pitchm?",
    "sound_speed_m_s": "c|c0|sos|(soundspeed|speedofsound)(ms)?",
    "start_time_s": "t0|tstart|(start|initial)times?",
    "angle_rad": "tilt|(tx|steer|steering)?angles?(rad|deg)?",
    "demodulation_frequency_hz": "(fdemod|demod(ulation)?(freq|frequency))(hz)?",
    "elements": "(n|num|numberof)elements",
    "delays": "txdelays?",
    "radius": "radius",
    "focus": "(tx|transmit)focus",  # A plain `focus` is that of the lens, in MUST.
    "positions": "elements|(element|ele)pos(itions?)?m?|probegeometry",
    "firing": "txapod(i[sz]ations?)?",
    "receive_delays": "rxdelays?",
    "passive": "passive",
    "width": "(element)?width",
    "kerf": "kerf",
}
# These would change the picture, but labs share no unit or sign for them.
_NOT_APPLIED = (
    "lens(corr(ection)?|delay|thickness)|time(zero|offset|delay|topeak)|peak(time|delay)|(start|min)depth"
    "|(acq|acquisition|trigger)delay|decim(ation)?(factor)?|speedcorrectionfactor|channel(map|order)"
    "|connector(es)?"
)
_CHANNEL_DATA = r"(rf|iq|raw|channel)(data|signals?)?\d*|data|samples"
_NOT_CHANNEL_DATA = r"(target|target ?mask|mask|label|image|img|bmode|das|beamformed(data)?|envelope)s?"
_FEWEST_VALUES = 512


def read(container: Container, given: Settings) -> ChannelData:
    leaves = list(container.root.leaves())
    variable = _channel_data(container.root, leaves, given.variable)
    found = _settings_beside(variable, leaves, given)
    settings = {name: stated(found.get(name)) for name in _NAMES if name in Acquisition.model_fields}
    if "angle_rad" in found and _plain(found["angle_rad"]).endswith("deg"):
        settings["angle_rad"] = stated(found["angle_rad"], np.pi / 180)
    is_must = "delays" in found or any(re.search(r"param\d*/fs$", node.path, re.I) for node in found.values())
    if is_must and "radius" in found and 0 < found["radius"].number() < np.inf:
        raise unsupported("a curved array", found["radius"].path)
    if "focus" in found and "delays" not in found:
        check_focus(found["focus"].numbers().ravel(), found["focus"].path)

    if "receive_delays" in found and np.ptp(found["receive_delays"].numbers()) > 0:
        raise unsupported("channels that are each delayed on reception", found["receive_delays"].path)
    if "passive" in found and found["passive"].number():
        settings["one_way"] = Setting.of(True, found["passive"].path)
        found.pop("delays", None)
    if is_must and not settings["pitch_m"] and {"width", "kerf"} <= set(found):
        settings["pitch_m"] = Setting.of(found["width"].number() + found["kerf"].number(), "width + kerf")
    notes = _not_applied(leaves + variable.attributes(), found)
    weights = found["firing"].numbers() if "firing" in found else None

    recorded_t0 = settings["start_time_s"]
    elements = int(found["elements"].number()) if "elements" in found else None
    is_mirrored = False
    if "positions" in found and (positions := _positions(found["positions"])) is not None:
        elements = positions.shape[1]
        pitch, is_mirrored = linear_array(positions, elements, found["positions"].path)
        settings["pitch_m"] = settings["pitch_m"] or pitch
    if "delays" in found:
        delays_s = np.atleast_2d(found["delays"].numbers())
        delays_s = delays_s.T if elements == len(delays_s) != delays_s.shape[1] else delays_s
        elements = delays_s.shape[1]
        if weights is not None and weights.shape in (delays_s.shape, (elements,)):
            delays_s = np.where(weights != 0, delays_s, np.nan)
        if weights is None:
            notes += firing_notes(np.isfinite(delays_s) * 1.0, found["delays"].path)
        in_order_s = delays_s[:, ::-1] if is_mirrored else delays_s
        settings |= _from_delays(in_order_s, found["delays"].path, settings, given)

    array, angles = variable.array(), given.overrides().get("angle_rad") or settings["angle_rad"]
    if given.axes:
        axes = given_axes(array, given.axes)
    else:
        count = len(angles.values) if angles else None
        axes = infer_axes(array, elements=elements, angles=count, samples_first=container.is_matlab)
        if elements is None:
            notes.append(f"the axes are taken as {spelled(axes)}. If they are not, pass --axes.")
    shots = shots_of(array, axes)

    if weights is not None and shots.elements in weights.shape and weights.ndim <= 2:
        notes += firing_notes(
            weights if weights.shape[-1] == shots.elements else weights.T, found["firing"].path
        )

    centre = settings["center_frequency_hz"]
    settings["center_frequency_hz"] = echo_frequency(centre, settings["demodulation_frequency_hz"])
    if is_must and centre and not settings["demodulation_frequency_hz"]:
        settings["demodulation_frequency_hz"] = centre
    is_lone = shots.angles == 1
    if (
        is_lone
        and recorded_t0
        and given.start_time_s is None
        and _plain(found["start_time_s"]) != "starttimes"
    ):
        check_start_sign(
            recorded_t0,
            shots,
            given.overrides().get("sampling_frequency_hz") or settings["sampling_frequency_hz"],
        )
    for name in ("start_time_s", "angle_rad"):
        setting = settings[name]
        if setting and any(setting.values) and "delays" not in found and found[name].name.lower() != name:
            settings[name] = replace(
                setting, origin=f"{setting.origin}, with its sign as stored", assumed=True
            )
    return ChannelData(
        f"{'MUST, ' if is_must else ''}{container.kind}: {variable.path} as {spelled(axes)}",
        shots,
        settings,
        is_mirrored,
        mixing_start_s=recorded_t0.values[0] if is_must and recorded_t0 else 0.0,
        notes=notes,
    )


def _plain(node: Node) -> str:
    return re.sub(r"[_ -]|\(\d+\)$", "", node.name.lower())


def _not_applied(leaves: list[Node], found: dict[str, Node]) -> list[str]:
    nodes = [node for node in leaves if node.is_numeric and re.fullmatch(_NOT_APPLIED, _plain(node))]
    nodes += [found["receive_delays"]] if "receive_delays" in found else []

    def is_neutral(node: Node) -> bool:
        values = node.numbers().ravel()
        if re.match("decim|speed|channel|connector", _plain(node)):
            return (values == 1).all() or (len(values) > 1 and (np.diff(values) == 1).all())
        return not values.any()

    return [
        f"{node.path} is not applied. If the samples and settings do not allow for it, the picture is off."
        for node in nodes
        if not is_neutral(node)
    ]


def _positions(node: Node) -> np.ndarray | None:
    """[xyz, elements], from x alone, x and z, or all three. None for a count or a list of numbers."""
    values = np.atleast_2d(node.numbers())
    rows = values.T if len(values) > values.shape[1] else values
    if rows.ndim > 2 or len(rows) > 3 or rows.shape[1] < 4 or (rows == rows.round()).all():
        return None
    return np.insert(rows, 1, 0, axis=0) if len(rows) == 2 else rows


def _channel_data(root: Node, leaves: list[Node], name: str | None) -> Node:
    arrays = [
        leaf
        for leaf in leaves
        if sum(length > 1 for length in leaf.array().shape) > 1 and leaf.array().size >= _FEWEST_VALUES
    ]
    listed = ", ".join(f"{node.path} {node.array().shape}" for node in (arrays or leaves)[:8]) or "no numbers"
    if name:
        if node := root.get(name, name.replace(".", "/")) or next(
            (a for a in arrays if a.path == name), None
        ):
            return node
        raise InputError(f"there is no variable {name}. The file holds {listed}.")
    arrays = [
        node
        for node in arrays
        if not re.fullmatch("|".join([_NOT_CHANNEL_DATA, *_NAMES.values()]), _plain(node))
    ]
    arrays = [node for node in arrays if re.fullmatch(_CHANNEL_DATA, _plain(node))] or arrays
    if not arrays:
        raise InputError(
            f"there is no channel data in the file, which holds {listed}. Pickles are never read."
        )
    if len(arrays) > 1:
        raise InputError(f"several arrays could be the channel data: {listed}. Pass --variable NAME.")
    return arrays[0]


def _settings_beside(variable: Node, leaves: list[Node], given: Settings) -> dict[str, Node]:
    candidates: dict[str, list[Node]] = defaultdict(list)
    for leaf in leaves + variable.attributes():
        for name, pattern in _NAMES.items():
            if leaf.is_numeric and leaf.array().size and re.fullmatch(pattern, _plain(leaf)):
                candidates[name].append(leaf)

    def owner(node: Node) -> str:
        # RF2 belongs with param2, and scan_b/rf with scan_b/fs.
        parent = node.path.rpartition("/")[0]
        return "".join(re.findall(r"\d+", parent or node.path)) or parent

    found = {}
    for name, nodes in candidates.items():
        nodes = [
            node for node in nodes if node.path.rpartition("/")[0] and owner(node) == owner(variable) != ""
        ] or nodes
        first = nodes[0]
        if all(np.array_equal(node.numbers(), first.numbers(), equal_nan=True) for node in nodes):
            found[name] = first
        elif name not in (*given.overrides(), "width", "kerf"):
            mend = f"Pass {flag(name)}" if name in Acquisition.model_fields else "Save one of them alone"
            raise InputError(f"{' and '.join(node.path for node in nodes[:4])} disagree. {mend}.")
    return found


def _from_delays(
    delays_s: np.ndarray, origin: str, settings: dict[str, Setting | None], given: Settings
) -> dict[str, Setting | None]:
    """MUST's clock starts when the first element fires, and its delays say where the wave goes."""
    step_s, centre_s = plane_waves(delays_s, origin)
    t0, pitch, speed = (settings[name] for name in ("start_time_s", "pitch_m", "sound_speed_m_s"))
    start = Setting.of(np.array(t0.values if t0 else 0.0) - centre_s, f"{t0.origin if t0 else 0} - {origin}")
    if not (pitch_m := given.pitch_m or (pitch.values[0] if pitch else None)):
        return {"start_time_s": start, "angle_rad": Setting.of(np.zeros(len(step_s)), origin)}
    # The delays were worked out with the file's speed of sound, whatever the medium's is.
    sine = step_s * (speed.values[0] if speed else given.sound_speed_m_s or 1540.0) / pitch_m
    return {"start_time_s": start, "angle_rad": Setting.of(np.arcsin(sine.clip(-1, 1)).round(9), origin)}
