"""Prometheus metrics, on loopback."""

import math
import threading
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from ...edge.errors import InputError
from ...edge.result import SCORES, Result
from ..wire.endpoints import LOOPBACK
from ..wire.status import Status
from .tally import StageTimes

_BUCKETS_S = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1.0, 5.0)
_COUNTERS = {
    "received": "Messages received: results + dropped + malformed.",
    "dropped": "Frames that a newer one replaced.",
    "malformed": "Messages that could not be decoded.",
    "missed": "Gaps in the scanner's frame ids.",
}


class Metrics(Collector):
    """Latencies and reasons are counted frame by frame; the rest follows `status`."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.status: Status | None = None
        self._latest: Result | None = None
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        latency = Histogram(
            "sonoedge_stage_seconds", "Time per frame.", ["stage"], buckets=_BUCKETS_S, registry=registry
        )
        self._stages = [latency.labels(stage) for stage in StageTimes._fields]
        self._reasons = Counter(
            "sonoedge_reasons", "Why frames were not trusted.", ["code"], registry=registry
        )
        try:
            self._server, _ = start_http_server(port, LOOPBACK, registry)
        except OSError as error:
            raise InputError(f"cannot serve metrics on port {port}: {error.strerror}.") from None

    def observe(self, result: Result, times: StageTimes) -> None:
        self._latest = result
        for stage, milliseconds in zip(self._stages, times, strict=True):
            stage.observe(milliseconds / 1e3)
        for reason in result.reasons:
            self._reasons.labels(reason.code).inc()

    def collect(self) -> Iterator[Metric]:
        if (status := self.status) is None:
            return
        yield InfoMetricFamily(
            "sonoedge", "What serves.", {"backend": status.backend, "bundle": status.bundle}
        )
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"sonoedge_frames_{name}", meaning, getattr(status, name))
        results = CounterMetricFamily("sonoedge_results", "Results published.", labels=["verdict"])
        for verdict, count in status.verdicts.items():
            results.add_metric([verdict], count)
        yield results
        for name in SCORES:
            if (score := getattr(self._latest, name, None)) is not None and math.isfinite(score):
                yield GaugeMetricFamily(f"sonoedge_{name}", "Of the latest result.", score)
        drifting = GaugeMetricFamily("sonoedge_drifting", "1 if the score has drifted.", labels=["score"])
        for name, drift in status.drift.items():
            drifting.add_metric([name], drift.drifting)
        yield drifting
        yield GaugeMetricFamily("sonoedge_scanner_connected", "1 if connected.", status.scanner_connected)
        yield GaugeMetricFamily("sonoedge_problems", "Problems in the status.", len(status.problems))
        yield CounterMetricFamily("sonoedge_audits", "Audits done.", status.audits.done)
        yield CounterMetricFamily(
            "sonoedge_audits_skipped", "Audits that there was no time for.", status.audits.skipped
        )
        for name, value in status.audits.latest or ():
            if isinstance(value, int | float):
                yield GaugeMetricFamily(f"sonoedge_audit_{name}", "Of the latest audit.", value)
        if status.recording:
            yield CounterMetricFamily("sonoedge_frames_recorded", "Frames saved.", status.recording.recorded)
            yield CounterMetricFamily(
                "sonoedge_frames_unrecorded", "Frames not saved.", status.recording.lost
            )
        if status.gpu_temperature_c is not None:
            yield GaugeMetricFamily(
                "sonoedge_gpu_temperature_celsius", "Of the GPU.", status.gpu_temperature_c
            )

    def close(self) -> None:
        # The server looks for this only twice a second, which a stopping daemon cannot spare.
        threading.Thread(target=self._stop, daemon=True).start()

    def _stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
