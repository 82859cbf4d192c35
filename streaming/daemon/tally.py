"""Running figures about the results, for the status."""

import threading
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from ...edge.acquisition import Frame
from ...edge.audits.audit import Audit
from ...edge.result import Result, Verdict
from ..wire.status import Audits, Drift, Latency, LatestAudit
from .drift import DriftWatch

WINDOW_RESULTS = 1000
RATE_WINDOW_S = 5.0


class StageTimes(NamedTuple):
    """Milliseconds that one frame spent in each stage."""

    wait: float
    reconstruct: float
    publish: float
    total: float


class Tally:
    """The processing thread adds; any thread reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._times: deque[StageTimes] = deque(maxlen=WINDOW_RESULTS)
        self._sent_s: deque[float] = deque(maxlen=WINDOW_RESULTS)
        self._drift = DriftWatch()
        self.verdicts = dict.fromkeys(get_args(Verdict), 0)
        self._audits = self._skipped_audits = 0
        self._latest_audit: tuple[Audit, float] | None = None

    def add(self, frame: Frame, result: Result, times: StageTimes) -> None:
        with self._lock:
            self._times.append(times)
            self._sent_s.append(time.monotonic())
            self._drift.add(frame, result)
            self.verdicts[result.verdict] += 1

    def add_audit(self, audit: Audit | None) -> None:
        """None is one that was skipped."""
        with self._lock:
            if audit is None:
                self._skipped_audits += 1
            else:
                self._audits += 1
                self._latest_audit = audit, time.monotonic()

    def audits(self, dropped: int) -> Audits:
        with self._lock:
            latest = None
            if self._latest_audit:
                audit, done_s = self._latest_audit
                latest = LatestAudit(**vars(audit), age_s=time.monotonic() - done_s)
            return Audits(done=self._audits, skipped=self._skipped_audits + dropped, latest=latest)

    def last_result_age_s(self) -> float | None:
        return time.monotonic() - self._sent_s[-1] if self._sent_s else None

    def frames_per_s(self) -> float:
        with self._lock:
            ages_s = time.monotonic() - np.array(self._sent_s)
        recent_s = ages_s[ages_s < RATE_WINDOW_S]
        return float((len(recent_s) - 1) / recent_s[0]) if len(recent_s) > 1 else 0.0

    def stage_latency_ms(self) -> dict[str, Latency]:
        with self._lock:
            times = list(self._times)
        if not times:
            return {}
        p50, p99 = np.percentile(times, (50, 99), axis=0).tolist()
        return {stage: Latency(p50=p50[i], p99=p99[i]) for i, stage in enumerate(StageTimes._fields)}

    def drift(self) -> dict[str, Drift]:
        with self._lock:
            return self._drift.report()


def gpu_temperature_c(zones: Path = Path("/sys/class/thermal")) -> float | None:
    """A Jetson's GPU temperature; None elsewhere, and while its GPU is powered down."""
    for zone in zones.glob("thermal_zone*"):
        try:
            if (zone / "type").read_bytes().lower().startswith(b"gpu"):
                # Unbuffered, as a zone that is powered down answers EAGAIN, which reads as None.
                with open(zone / "temp", "rb", buffering=0) as file:
                    millidegrees = int(file.read() or b"")
                return millidegrees / 1000 if millidegrees > -100_000 else None
        except (OSError, ValueError):
            continue
    return None
