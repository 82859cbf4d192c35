"""Runs frames with references through the deployed path, and fits a calibration to what came out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..edge.acquisition import RecordedFrame
from ..edge.audits.conformal import FEWEST_SCENES, Observation, default_tolerance, fit_source, typical
from ..edge.audits.references import reference_of
from ..edge.audits.scenes import SAME_SCENE, Scenes, likeness, signature
from ..edge.calibration import BOUND_LEVEL, ERROR_FLOOR, Calibration, conditions
from ..edge.errors import InputError
from ..edge.reconstructor import Reconstructor
from ..edge.recording import with_previous
from ..edge.result import Reason
from ..edge.verdict import rf_faults_of

_PIXELS_PER_FRAME = 1024
_TRAINED_ON = Reason("trained_on", "The bundle was trained on this scene, so its error here is too low.")
_UNREFERENCED = Reason("no_reference", "A frame needs a reference: --targets, or several angles.")


def calibrate(
    reconstructor: Reconstructor,
    frames: Iterable[RecordedFrame],
    tolerance: float | None = None,
    report: Callable[[str], None] = lambda line: None,
    trained_on: np.ndarray | None = None,
) -> Calibration:
    """The bundle's calibration, with the sources of these frames added or measured anew.

    `trained_on` holds the signatures of the scenes that the network was trained on.
    """
    by_source, left_out = _observe(reconstructor, frames, trained_on)
    counts = Counter(reason.code for reason in left_out).most_common()
    why_fewer = ", ".join(f"{count} {code}" for code, count in counts)
    bundle = reconstructor.bundle
    sources = dict(bundle.calibration.sources) if bundle.calibration else {}
    for source, observations in (by_source or {"": []}).items():
        if (scenes := len({each.scene for each in observations})) < FEWEST_SCENES:
            whose = f" from {source!r}" if source else ""
            message = (
                f"a {BOUND_LEVEL:.0%} bound needs at least {FEWEST_SCENES} different scenes, and there are {scenes} in "
                f"{len(observations)} usable frames{whose}. Copies and a still probe count once: record "
                f"{FEWEST_SCENES - scenes} more."
            )
            if left_out:
                # Most frames of a live recording have one angle, which is no news beside any other cause.
                usual = min(counts, key=lambda each: each[0] == _UNREFERENCED.code)[0]
                message += (
                    f" Left out: {why_fewer}. {next(each.text for each in left_out if each.code == usual)}"
                )
            raise InputError(message)
        sources[source] = own = fit_source(observations, _meaningful(tolerance, observations))
        within = np.mean([own.error.bound(each.conditions) <= own.tolerance for each in observations])
        network, das, flat = (typical(observations, name) for name in ("mae", "das_mae", "flat_mae"))
        report(f"source     {source!r}: {own.frames} frames of {own.scenes} scenes")
        report(f"median MAE {network:.4f}; plain DAS {das:.4f}; a flat grey {flat:.4f}")
        report(f"tolerance  {own.tolerance:.4f}; {within:.0%} of these frames have a bound within it")
        report(f"intervals  {own.interval_offset:.4f} + {own.interval_slope:.3g} x spread")
    report(f"left out   {why_fewer or 'none'}")
    if kept := [source for source in sources if source not in by_source]:
        report(f"kept       {', '.join(map(repr, kept))}, from the bundle's earlier calibration")
    return Calibration(fingerprint=bundle.fingerprint, lighting=bundle.manifest.lighting, sources=sources)


def _observe(
    reconstructor: Reconstructor, frames: Iterable[RecordedFrame], trained_on: np.ndarray | None
) -> tuple[dict[str, list[Observation]], list[Reason]]:
    """Frames with a fault of the RF are left out, since such frames are never given a bound."""
    manifest = reconstructor.bundle.manifest
    by_source: dict[str, list[Observation]] = {}
    scenes, left_out = Scenes(), []
    for recorded, previous in with_previous(frames):
        frame = recorded.frame
        if recorded.target is None and not recorded.angles:
            left_out.append(_UNREFERENCED)
            continue
        if frame.source is None:
            raise InputError(
                f"{recorded.clip} does not name its scanner, and a calibration covers named sources only. "
                "Pass --source NAME, with the name that the scanner will send."
            )
        result = reconstructor.reconstruct(frame, previous)
        if faults := rf_faults_of(result):
            left_out.append(faults[0])
            continue
        assert result.z_m and result.das is not None
        reference = reference_of(recorded, manifest.front_end, manifest.lighting, result.z_m)
        if reference.image is None:
            left_out.append(reference.reasons[0])
        elif trained_on is not None and likeness(trained_on, signature(reference.image)).max() > SAME_SCENE:
            left_out.append(_TRAINED_ON)
        else:
            # A user's target may be a drawing, with none of the speckle that tells scenes apart.
            scene = scenes.number(signature(reference.image if recorded.target is None else result.das))
            seen = Observation.of(
                scene, conditions(frame, result), result, reference.image, _PIXELS_PER_FRAME
            )
            by_source.setdefault(frame.source, []).append(seen)
    return by_source, left_out


def _meaningful(tolerance: float | None, observations: Sequence[Observation]) -> float:
    """The tolerance, unless a picture that shows nothing would meet it."""
    flat_mae, mae = typical(observations, "flat_mae"), typical(observations, "mae")
    if tolerance is not None and tolerance >= flat_mae:
        raise InputError(
            f"a flat grey picture would meet a tolerance of {tolerance:g}: its MAE on these references is "
            f"{flat_mae:.4f}. Pass a lower --tolerance, or none."
        )
    if tolerance is not None:
        return tolerance
    if mae >= flat_mae:
        raise InputError(
            f"the network's MAE of {mae:.4f} is no better than that of a flat grey picture, {flat_mae:.4f}. "
            "Check the references with `sonoedge inspect --preview`, or fine-tune the network."
        )
    if (tolerance := default_tolerance(observations)) < ERROR_FLOOR:
        raise InputError(
            "the references are the plain DAS images, so DAS sets no tolerance. Pass --tolerance."
        )
    return tolerance
