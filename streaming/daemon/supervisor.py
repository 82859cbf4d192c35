"""The daemon's main thread: start, status, reload and stop. It never waits on the backend."""

import logging
import queue
import signal
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from ...edge.audits.audit import Audit
from ...edge.audits.standing import Standing
from ...edge.errors import CheckFailed, SonoedgeError
from ...edge.result import Result
from ..wire.codec import ResultMessage, encode_audit, encode_result, encode_status
from ..wire.status import Status
from .config import Config
from .intake import Intake, one_line
from .links import Links
from .mailbox import Arrival, Mailbox
from .notify import notify
from .tally import StageTimes, Tally, gpu_temperature_c
from .worker import Worker

log = logging.getLogger(__name__)

STATUS_PERIOD_S = 1.0
MAX_START_S = 3600.0
_TICK_S = 0.2
_REMIND_S = 60.0
_START_EXTENSION_US = 60_000_000
_FINISH_FRAME_S = 0.6


class Daemon:
    """`read_config` is called at the start and on each SIGHUP."""

    def __init__(self, read_config: Callable[[], Config]) -> None:
        self._read_config = read_config
        self._run_id = uuid.uuid4().hex
        self._started_s = time.monotonic()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe in a signal handler
        self._stopping = self._reload_wanted = False
        self._mailbox, self._tally = Mailbox(), Tally()
        self._intake = Intake(self._mailbox)
        self._candidate: Worker | None = None
        self._reload_error: str | None = None
        self._logged_s: dict[str, float] = {}
        self._scanner_connected = False
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        config = read_config()
        run_name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{self._run_id}"
        self._links = Links(config, self._intake, run_name)
        self._worker = self._load(config)

    def run(self) -> None:
        """Returns when told to stop, and raises when it cannot go on. A stuck worker is left behind."""
        try:
            if self._wait_until_loaded():
                self._begin(self._worker, predecessor=None)
                self._supervise()
        finally:
            notify("STOPPING=1")
            self._worker.retire()
            self._worker.join(_FINISH_FRAME_S)
            self._links.close()
            stranded = self._log_recording()
        if stranded:
            raise CheckFailed(
                f"{stranded} frames were not recorded: the recording process did not take them."
            )

    def _log_recording(self) -> int:
        """Gives the number of frames that the stop itself loses."""
        if (recorder := self._links.recorder) is None:
            return 0
        status, (saving, stranded) = recorder.status(), recorder.unfinished()
        lost = status.lost + stranded
        log.log(
            logging.WARNING if lost or saving else logging.INFO,
            "recording: %d frames saved, %d lost, %d left for its process to save",
            *(status.recorded, lost, saving),
        )
        return stranded

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._reload_wanted = True
        else:
            self._stopping = True
        self._wakeups.put(None)

    def _sleep(self, at_most_s: float = _TICK_S) -> None:
        with suppress(queue.Empty):
            self._wakeups.get(timeout=min(max(at_most_s, 0.0), _TICK_S))

    def _load(self, config: Config) -> Worker:
        return Worker(
            config, self._mailbox, self._publish, self._publish_audit, lambda: self._wakeups.put(None)
        )

    def _wait_until_loaded(self) -> bool:
        while not (self._worker.loaded or self._stopping):
            if self._worker.error:
                raise self._worker.error
            if time.monotonic() - self._started_s < MAX_START_S:
                notify(
                    f"EXTEND_TIMEOUT_USEC={_START_EXTENSION_US}",
                    "STATUS=Loading the bundle; a first engine build takes minutes",
                )
            self._sleep()
        return not self._stopping

    def _begin(self, worker: Worker, predecessor: Worker | None) -> None:
        worker.take_over(predecessor)
        self._worker = worker
        if not self._links.frames.alive:
            self._links.frames.start()
        serving = one_line(f"bundle {worker.bundle} on backend {worker.backend}")
        log.info(
            "ready: %s; frames from %s, results on %s", serving, worker.config.frames, worker.config.results
        )
        notify("READY=1", f"STATUS=Serving {serving}")

    def _supervise(self) -> None:
        next_status_s = time.monotonic()
        while not self._stopping:
            self._check_threads()
            self._advance_reload()
            if (now := time.monotonic()) >= next_status_s:
                next_status_s = now + STATUS_PERIOD_S
                self._report(self._status())
            self._sleep(next_status_s - time.monotonic())

    def _report(self, status: Status) -> None:
        if metrics := self._links.metrics:
            metrics.status = status
        self._links.results.send(encode_status(status))
        if status.scanner_connected != self._scanner_connected:
            self._scanner_connected = status.scanner_connected
            log.info("scanner %s", "connected" if status.scanner_connected else "disconnected")
        problem = status.recording and status.recording.error
        if problem and status.uptime_s - self._logged_s.get(problem, -_REMIND_S) >= _REMIND_S:
            self._logged_s[problem] = status.uptime_s
            log.error("%s", problem)

    def _check_threads(self) -> None:
        if error := self._worker.error:
            log.error("the processing loop failed", exc_info=error)
            raise CheckFailed(f"backend {self._worker.backend} failed: {one_line(error)}")
        if time.monotonic() - self._worker.last_beat_s > (limit_s := self._worker.config.hang_timeout_s):
            raise CheckFailed(f"backend {self._worker.backend} hung for {limit_s:g} s (hang_timeout_s).")
        if not self._links.frames.alive:
            raise CheckFailed("the receiving thread failed.")

    def _advance_reload(self) -> None:
        try:
            if self._candidate is None and self._reload_wanted:
                self._reload_wanted = False
                self._candidate = self._load(self._read_config())
                log.info("reloading")
            elif (candidate := self._candidate) and candidate.error:
                raise candidate.error
            elif candidate and candidate.loaded:
                self._links.apply(candidate.config)
                self._candidate = self._reload_error = None
                self._begin(candidate, predecessor=self._worker)
        except Exception as error:
            if self._candidate:
                self._candidate.retire()
            self._candidate = None
            self._reload_error = f"reload failed, so the old settings still serve: {one_line(error)}"
            log.error("%s", self._reload_error, exc_info=not isinstance(error, SonoedgeError | OSError))

    def _publish(self, arrival: Arrival, result: Result, standing: Standing, started_s: float) -> None:
        """On the worker's thread. ZeroMQ's own thread does the writing, while the next frame is computed."""
        links, done_s = self._links, time.perf_counter()
        sequence, dropped = self._mailbox.finish()
        message = ResultMessage(result, self._run_id, sequence, dropped, 1e3 * (done_s - arrival.received_s))
        links.results.send(encode_result(message))
        sent_s = time.perf_counter()
        times = StageTimes(
            wait=1e3 * (started_s - arrival.received_s),
            reconstruct=1e3 * (done_s - started_s),
            publish=1e3 * (sent_s - done_s),
            total=1e3 * (sent_s - arrival.received_s),
        )
        self._tally.add(arrival.frame, result, times)
        if metrics := links.metrics:
            metrics.observe(result, times)
        if recorder := links.recorder:
            recorder.add(arrival, message, standing)

    def _publish_audit(self, audit: Audit | None) -> None:
        self._tally.add_audit(audit)
        if audit:
            self._links.results.send(encode_audit(audit, self._run_id))

    def _status(self) -> Status:
        recording = self._links.recorder and self._links.recorder.status()
        silent_s = time.monotonic() - self._worker.last_beat_s
        is_stuck = silent_s > self._worker.config.hang_timeout_s / 4
        stuck = f"one frame has taken {silent_s:.0f} s so far." if is_stuck else None
        return Status(
            **dict(self._mailbox.counts()),
            run_id=self._run_id,
            uptime_s=time.monotonic() - self._started_s,
            backend=self._worker.backend,
            bundle=self._worker.bundle,
            scanner_connected=self._links.frames.connected,
            last_result_age_s=self._tally.last_result_age_s(),
            frames_per_s=self._tally.frames_per_s(),
            stage_latency_ms=self._tally.stage_latency_ms(),
            verdicts=self._tally.verdicts,
            drift=self._tally.drift(),
            audits=self._tally.audits(self._mailbox.dropped_audits),
            last_malformed=self._intake.last_malformed,
            recording=recording,
            gpu_temperature_c=gpu_temperature_c(),
            problems=tuple(filter(None, (stuck, self._reload_error, recording and recording.error))),
        )
