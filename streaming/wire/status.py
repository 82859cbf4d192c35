"""What the daemon says about itself once a second."""

from typing import Literal

from pydantic import ConfigDict

from ...edge.result import Reason
from ...edge.schema import Schema


class Header(Schema):
    """Part of a message. Unknown keys are ignored, so that the protocol can grow."""

    model_config = ConfigDict(extra="ignore")


class Counts(Header):
    """`received` = `results` + `dropped` + `malformed`. A frame joins them when it stops being `pending`."""

    received: int
    results: int
    dropped: int
    malformed: int
    missed: int
    pending: int


class Latency(Header):
    p50: float
    p99: float


class Drift(Header):
    """The median of one score over the first frames from this probe, and over the latest."""

    baseline: float
    recent: float
    drifting: bool


class RecorderStatus(Header):
    folder: str
    recorded: int = 0
    lost: int = 0
    error: str | None = None


class AuditFindings(Header):
    """What the audit message and the status both say of an audit."""

    source: str | None
    scenes: int
    error: float | None
    das_error: float | None
    error_bound: float | None
    angle_coherence: float | None
    focusing_sound_speed_m_s: float | None
    reasons: tuple[Reason, ...]


class LatestAudit(AuditFindings):
    age_s: float


class Audits(Header):
    done: int = 0
    skipped: int = 0
    latest: LatestAudit | None = None


class Status(Counts):
    version: Literal[1] = 1
    run_id: str
    uptime_s: float
    backend: str
    bundle: str
    scanner_connected: bool
    last_result_age_s: float | None
    frames_per_s: float
    stage_latency_ms: dict[str, Latency]
    verdicts: dict[str, int]
    drift: dict[str, Drift]
    audits: Audits = Audits()
    last_malformed: str | None
    recording: RecorderStatus | None
    gpu_temperature_c: float | None
    problems: tuple[str, ...]
