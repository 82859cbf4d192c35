"""Whether the scores have moved since this probe's first frames. No I/O."""

from collections import deque

import numpy as np

from ...edge.acquisition import Frame
from ...edge.result import Result
from ..wire.status import Drift

WATCHED = ("mwur", "error_bound", "snr_db", "coherence")
WINDOW_FRAMES = 100
# A still probe's scores hardly scatter, so a shift must also be large beside the score itself.
MIN_RELATIVE_SHIFT = 0.2


class DriftWatch:
    """Starts again with another bundle, source or probe, whose scores are not comparable."""

    def __init__(self) -> None:
        self._subject: object = None
        self._windows: dict[str, tuple[list[float], deque[float]]] = {}

    def add(self, frame: Frame, result: Result) -> None:
        probe = (frame.acquisition.center_frequency_hz, frame.acquisition.pitch_m, frame.samples.shape[1])
        if result.verdict == "rejected":
            return
        if (subject := (result.bundle, frame.source, probe)) != self._subject:
            self._subject = subject
            self._windows = {name: ([], deque(maxlen=WINDOW_FRAMES)) for name in WATCHED}
        for name, (first, latest) in self._windows.items():
            if (score := getattr(result, name)) is not None and np.isfinite(score):
                latest.append(score)
                if len(first) < WINDOW_FRAMES:
                    first.append(score)

    def report(self) -> dict[str, Drift]:
        return {name: _drift(first, list(latest)) for name, (first, latest) in self._windows.items() if first}


def _drift(first: list[float], latest: list[float]) -> Drift:
    low, baseline, high = np.percentile(first, (5, 50, 95))
    recent = np.median(latest)
    drifting = not low <= recent <= high and abs(recent - baseline) > MIN_RELATIVE_SHIFT * abs(baseline)
    return Drift(baseline=float(baseline), recent=float(recent), drifting=bool(drifting))
