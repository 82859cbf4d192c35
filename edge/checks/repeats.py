"""Whether a frame, or a part of it, is an earlier one again. Noise alone makes two live frames differ."""

from collections.abc import Sequence

import numpy as np

from ..acquisition import Frame
from ..result import Reason

REMEMBERED_FRAMES = 4
FROZEN = Reason(
    "frozen_stream",
    "This frame, or a part of it, repeats an earlier one. Check that the scanner is acquiring.",
)
# The first rows may hold a counter, or the transmit pulse, which can rest on the rails alike in every frame.
_PLACES = np.linspace(0.1, 1, 24)
_FEWEST_STALE_ROWS = 2
# Two frames with one bit of dither each differ by this much at most. A converter's own noise is larger.
_DITHER_STEPS = 2
# Of the row's change to the next. It keeps blank and faint rows from counting as repeated.
_MOST_DIFFERENCE = 0.05


def is_repeat(frame: Frame, earlier: Sequence[Frame]) -> bool:
    samples = frame.samples
    # Buffers that take turns belong to one scanner at one setting.
    turns = [
        each for each in earlier[:-1] if (each.source, each.acquisition) == (frame.source, frame.acquisition)
    ]
    alike = [each.samples for each in (*turns, *earlier[-1:]) if each.samples.shape == samples.shape]
    if not alike or len(samples) < 2:
        return False
    rows = np.unique((_PLACES * (len(samples) - 2)).astype(int))
    now = samples[rows].astype(complex if np.iscomplexobj(samples) else float)
    with np.errstate(all="ignore"):  # A frame that is not finite is rejected for its own sake.
        change = np.abs(samples[rows + 1] - now).max(axis=1)
        difference = np.abs(np.array([each[rows] for each in alike]) - now).max(axis=2)
    dither = _DITHER_STEPS if np.array_equal(now, now.round()) else 0
    is_stale = (difference <= dither) & (difference < _MOST_DIFFERENCE * change)
    if is_stale.sum(axis=1).max() >= _FEWEST_STALE_ROWS:
        return True
    # The rows that were looked at may all be faint.
    return any(
        not gaps.any() and np.array_equal(each, samples) for each, gaps in zip(alike, difference, strict=True)
    )
