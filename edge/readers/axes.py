"""Which axis of a bare array is which. Where more than one reading fits, the user is asked.

Of two axes that are both named `elements`, the one that counts more slowly is called `banks` here.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations

from ..errors import InputError
from .banks import are_banks, are_copies, seam_evidence, traces_of
from .tree import StoredArray

_USUAL_ELEMENTS = range(16, 257)
_FEWEST_SAMPLES = 64
_CLEARLY_INTERLEAVED = 0.05


def spelled(axes: Sequence[str]) -> str:
    """As `--axes` takes them."""
    return ",".join("elements" if name == "banks" else name for name in axes if name)


def given_axes(array: StoredArray, names: Sequence[str]) -> tuple[str, ...]:
    """The user's names, which may leave out the axes of length one."""
    counts, shape = Counter(names), array.shape
    if counts.pop("elements", 0) not in (1, 2) or "samples" not in counts or max(counts.values()) > 1:
        raise InputError(
            f"--axes {','.join(names)} must name samples and elements. Only elements may be named twice."
        )
    if len(names) == len(shape):
        return _with_banks(array, tuple(names))
    # MATLAB drops the frames axis of a file with one frame.
    for choice in (names, [name for name in names if name != "frames"]):
        if len(choice) == sum(length != 1 for length in shape):
            return _with_banks(array, _spread(shape, choice))
    raise InputError(f"--axes names {len(names)} axes, but the array is {shape}.")


def infer_axes(
    array: StoredArray, *, elements: int | None, angles: int | None, samples_first: bool
) -> tuple[str, ...]:
    """`elements` and `angles` are the counts that the settings imply; `samples_first` is MATLAB's custom."""
    shape = array.shape

    def fits(axes: tuple[str, ...]) -> bool:
        length = dict(zip(axes, shape, strict=True))
        in_a_bank, banks = length.get("elements", 0), length.get("banks", 1)
        return (
            length.get("samples", 0) >= _FEWEST_SAMPLES
            and banks <= in_a_bank
            and banks * in_a_bank in ((elements,) if elements else _USUAL_ELEMENTS)
            and angles in (None, length.get("angles", 1))
        )

    orders = permutations(("samples", "elements", "frames", "angles", "banks"), len(shape) - shape.count(1))
    fitting = list(filter(fits, (_spread(shape, names) for names in orders)))
    banked = [axes for axes in fitting if "banks" in axes and are_banks(traces_of(array, axes))]
    readings = banked or [axes for axes in fitting if "banks" not in axes]
    if samples_first:
        readings = [axes for axes in readings if spelled(axes).startswith("samples,elements")] or readings
    if len(readings) == 1 and (elements or not banked):
        return readings[0]
    if banked:
        raise InputError(
            f"the echoes in the {shape} array run on from one bank of elements into the next. "
            f"Pass {_choices(readings)}."
        )
    if readings:
        readings = [axes for axes in readings if not are_copies(traces_of(array, axes))] or readings
        readings.sort(key=lambda axes: -shape[axes.index("elements")])
        problem = "can be read in more than one way" if len(readings) > 1 else "are not named"
        has_room = any("banks" in axes for axes in fitting)
        hint = " If two axes hold elements, name elements twice." if has_room else ""
        raise InputError(f"the axes of the {shape} array {problem}.{hint} Pass {_choices(readings)}.")
    counts = "".join(f" and {n} {name}" for name, n in (("elements", elements), ("angles", angles)) if n)
    raise InputError(
        f"the {shape} array does not look like channel data with {_FEWEST_SAMPLES} or more samples{counts}. "
        f"If it is, name its axes, as in {_choices(fitting) or '--axes frames,samples,elements'}."
    )


def _choices(readings: list[tuple[str, ...]]) -> str:
    return " or ".join(list(dict.fromkeys(f"--axes {spelled(axes)}" for axes in readings))[:4])


def _with_banks(array: StoredArray, axes: tuple[str, ...]) -> tuple[str, ...]:
    """The shorter of two axes of elements counts the banks, unless the echoes run on along it."""
    places = [place for place, name in enumerate(axes) if name == "elements"]
    if len(places) == 1:
        return axes
    places.sort(key=lambda place: array.shape[place])
    usual, other = ((*axes[:place], "banks", *axes[place + 1 :]) for place in places)
    if array.shape[places[0]] < 2:
        return usual
    advantage = seam_evidence(traces_of(array, other)) - seam_evidence(traces_of(array, usual))
    return other if advantage > _CLEARLY_INTERLEAVED else usual


def _spread(shape: tuple[int, ...], names: Sequence[str]) -> tuple[str, ...]:
    remaining = iter(names)
    return tuple("" if length == 1 else next(remaining) for length in shape)
