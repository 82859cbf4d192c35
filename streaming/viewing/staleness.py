"""When a picture stops being live. No I/O."""

import statistics
from collections import deque

MIN_S, MAX_S = 0.4, 2.0
MISSED_FRAMES = 3


class Staleness:
    """A picture is stale once three frames are overdue at the stream's own pace, within fixed bounds."""

    def __init__(self) -> None:
        self._last_s: float | None = None
        self._gaps_s: deque[float] = deque(maxlen=5)

    def note(self, now_s: float) -> None:
        if self._last_s is not None:
            self._gaps_s.append(now_s - self._last_s)
        self._last_s = now_s

    def age_s(self, now_s: float) -> float:
        return MAX_S if self._last_s is None else now_s - self._last_s

    def remaining_s(self, now_s: float) -> float:
        """How much longer the latest picture counts as live; 0 or less if it does not."""
        pace_s = statistics.median_low(self._gaps_s) if self._gaps_s else 0.0
        return min(max(MISSED_FRAMES * pace_s, MIN_S), MAX_S) - self.age_s(now_s)
