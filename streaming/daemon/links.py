"""Everything that the daemon has open besides its reconstructor, and how a new config replaces it."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..recorder.feeder import Recorder
from ..wire.curve import CurveKeys
from ..wire.outlet import Outlet
from ..wire.subscription import Subscription
from .config import Config
from .intake import Intake

if TYPE_CHECKING:
    from .metrics import Metrics

_FLUSH_S = 0.2


class Links:
    """The sockets, the recorder and the metrics port. What a new config leaves alone stays open."""

    def __init__(self, config: Config, intake: Intake, run_name: str) -> None:
        self._intake, self._run_name = intake, run_name
        self._frames_keys = config.frames_curve and config.frames_curve.load()
        self._results_keys: CurveKeys | None = config.results_curve and config.results_curve.load()
        with ExitStack() as undo:
            self.frames: Subscription = intake.subscribe(config.frames, self._frames_keys)
            self.results = Outlet(config.results, self._results_keys, flush_s=_FLUSH_S)
            undo.callback(self.results.close)
            self.recorder: Recorder | None = None
            self.metrics: Metrics | None = None
            self.apply(config)
            undo.pop_all()

    def apply(self, config: Config) -> None:
        """All of the config or, if a part cannot be opened, none of it."""
        frames, results, recorder, metrics = self.frames, self.results, self.recorder, self.metrics
        frames_keys = config.frames_curve and config.frames_curve.load()
        results_keys = config.results_curve and config.results_curve.load()
        with ExitStack() as undo:
            if (config.frames, frames_keys) != (frames.endpoint, self._frames_keys):
                frames = self._intake.subscribe(config.frames, frames_keys)
            if config.metrics_port is None:
                metrics = None
            elif metrics is None or metrics.port != config.metrics_port:
                from .metrics import Metrics

                undo.callback((metrics := Metrics(config.metrics_port)).close)
            if config.recording is None:
                recorder = None
            elif recorder is None or recorder.config != config.recording or not recorder.alive:
                undo.callback((recorder := Recorder(config.recording, self._run_name, recorder)).close)
            if (config.results, results_keys) != (results.endpoint, self._results_keys):
                results = self._rebind(config.results, results_keys)
            undo.pop_all()

        old = (self.frames, self.results, self.recorder, self.metrics)
        new = self.frames, self.results, self.recorder, self.metrics = frames, results, recorder, metrics
        self._frames_keys, self._results_keys = frames_keys, results_keys
        for link in old:
            if link is not None and link not in new:
                link.close()

    def _rebind(self, endpoint: str, keys: CurveKeys | None) -> Outlet:
        """Close first: the new address may overlap the old, and a client whose key was struck off must go."""
        self.results.close()
        try:
            return Outlet(endpoint, keys, flush_s=_FLUSH_S)
        except Exception:
            self.results = Outlet(self.results.endpoint, self._results_keys, flush_s=_FLUSH_S)
            raise

    def close(self) -> None:
        for link in (self.frames, self.results, self.recorder, self.metrics):
            if link is not None:
                link.close()
