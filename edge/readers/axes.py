"""Which axis of a bare array is which. Where more than one reading fits, the user is asked."""

from collections.abc import Sequence
from itertools import permutations

from ..errors import InputError

_USUAL_ELEMENTS = range(16, 257)
_FEWEST_SAMPLES = 64


def given_axes(shape: tuple[int, ...], names: Sequence[str]) -> tuple[str, ...]:
    """The user's names, which may leave out the axes of length one."""
    if len(set(names)) < len(names) or not {"samples", "elements"} <= set(names):
        raise InputError(f"--axes {','.join(names)} must name samples and elements, and no axis twice.")
    if len(names) == len(shape):
        return tuple(names)
    # MATLAB drops the frames axis of a file with one frame.
    for choice in (names, [name for name in names if name != "frames"]):
        if len(choice) == sum(length != 1 for length in shape):
            return _spread(shape, choice)
    raise InputError(f"--axes names {len(names)} axes, but the array is {shape}.")


def infer_axes(
    shape: tuple[int, ...], *, elements: int | None, angles: int | None, samples_first: bool
) -> tuple[str, ...]:
    """`elements` and `angles` are the counts that the settings imply; `samples_first` is MATLAB's custom."""
    lengths = [length for length in shape if length != 1]

    def fits(names: tuple[str, ...]) -> bool:
        length = dict(zip(names, lengths, strict=True))
        return (
            length.get("samples", 0) >= _FEWEST_SAMPLES
            and length.get("elements", 0) in ((elements,) if elements else _USUAL_ELEMENTS)
            and angles in (None, length.get("angles", 1))
        )

    readings = list(filter(fits, permutations(("samples", "elements", "frames", "angles"), len(lengths))))
    if samples_first:
        readings = [names for names in readings if names[:2] == ("samples", "elements")] or readings
    if len(readings) == 1:
        return _spread(shape, readings[0])
    if readings:
        readings.sort(key=lambda names: -lengths[names.index("elements")])
        choices = " or ".join(f"--axes {','.join(names)}" for names in readings[:4])
        raise InputError(f"the axes of the {shape} array can be read in more than one way. Pass {choices}.")
    counts = "".join(f" and {n} {name}" for name, n in (("elements", elements), ("angles", angles)) if n)
    raise InputError(
        f"the {shape} array does not look like channel data with {_FEWEST_SAMPLES} or more samples{counts}. "
        "If it is, name its axes, as in --axes frames,samples,elements."
    )


def _spread(shape: tuple[int, ...], names: Sequence[str]) -> tuple[str, ...]:
    remaining = iter(names)
    return tuple("" if length == 1 else next(remaining) for length in shape)
