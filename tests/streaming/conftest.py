"""A tiny bundle, and real daemons on free loopback ports."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sonoedge.edge.acquisition import Acquisition
from sonoedge.streaming import FramePublisher, ResultSubscriber

PATIENCE_S = 120
SONOEDGE = [sys.executable, "-m", "sonoedge.cli"]


@pytest.fixture(scope="session")
def scan():
    from sonoedge.simulation.scenes import simulate_like

    acquisition = Acquisition(sampling_frequency_hz=20.832e6, center_frequency_hz=5.208e6, pitch_m=0.3e-3)
    return simulate_like(acquisition, (320, 32), seed=1)


@pytest.fixture(scope="session")
def frame(scan):
    """Makes frame N: the same scene under its own noise."""
    level = 300 / scan.samples.std()

    def make(frame_id, source="bench", **settings):
        noise = np.random.default_rng(frame_id).normal(0, 3, scan.samples.shape)
        samples = (level * scan.samples + noise).astype(np.int16)
        acquisition = scan.acquisition.model_copy(update=settings)
        return replace(scan, samples=samples, acquisition=acquisition, frame_id=frame_id, source=source)

    return make


@pytest.fixture(scope="session")
def bundles(tmp_path_factory, scan):
    """Two untrained bundles, `first` and `second`, whose pictures differ in shape."""
    import torch

    from sonoedge.edge.front_ends.plan import input_shape
    from sonoedge.edge.front_ends.spec import FrontEndSpec
    from sonoedge.export import export_bundle

    class Tiny(torch.nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.body = torch.nn.Sequential(
                torch.nn.Conv2d(channels, 8, 1), torch.nn.Tanh(), torch.nn.Dropout()
            )
            self.image, self.mask = torch.nn.Conv2d(8, 1, 3, padding=1), torch.nn.Conv2d(8, 1, 1)

        def forward(self, values):
            values = self.body(values)
            return self.image(values).sigmoid(), self.mask(values).sigmoid()

    folder = tmp_path_factory.mktemp("bundles")
    torch.manual_seed(0)
    for name, shape in {"first": (128, 128), "second": (64, 32)}.items():
        spec = FrontEndSpec(kind="focused", image_shape=shape)
        export_bundle(Tiny(input_shape(spec)[0]), folder / name, spec, examples=[scan], precision="float32")
    return folder


class Rig:
    """Starts processes in one folder, and ends them all with the test."""

    patience_s = PATIENCE_S

    def __init__(self, folder):
        self.folder, self.stack, self._ports = folder, ExitStack(), set()

    def port(self):
        """A free one below those that outgoing connections take."""
        while True:
            port = int(np.random.default_rng().integers(20_000, 32_000))
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                if port not in self._ports:
                    self._ports.add(port)
                    return port

    def endpoint(self):
        return f"tcp://127.0.0.1:{self.port()}"

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)
        return value

    def run(self, *arguments, **options):
        command = [*SONOEDGE, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=600, **options
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def spawn(self, command, **options):
        process = subprocess.Popen(
            list(map(str, command)), cwd=self.folder, start_new_session=True, **options
        )
        self.stack.enter_context(process)
        self.stack.callback(self.kill, process)
        return process

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def announcing(self, *arguments):
        """Starts `view` or `igtl`; gives the process, and the address that it prints."""
        process = self.spawn([*SONOEDGE, *arguments, "--port", "0"], stdout=subprocess.PIPE, text=True)
        return process, process.stdout.readline().split()[-1]


class Service:
    """A daemon with a scanner and a subscriber."""

    def __init__(self, rig, bundle, config="", *, faulty=False, env=None):
        self.rig, self.frames, self.results = rig, rig.endpoint(), rig.endpoint()
        self.config, self._log = rig.folder / "sonoedge.toml", rig.folder / "daemon.log"
        self.configure(bundle, config)
        program = [sys.executable, Path(__file__).with_name("faulty_serve.py")] if faulty else SONOEDGE
        with open(self._log, "w") as log:
            command = [*program, "serve", "--config", self.config]
            self.process = rig.spawn(command, stderr=log, env={**os.environ, **(env or {})})

    def configure(self, bundle, config=""):
        lines = [f"frames = '{self.frames}'", f"results = '{self.results}'", "backend = 'cpu'", "threads = 1"]
        self.config.write_text("\n".join([*lines, f"bundle = '{bundle}'" if bundle else "", config]))

    @property
    def log(self):
        return self._log.read_text()

    def connect(self, keys=None):
        self.subscriber = self.rig.stack.enter_context(ResultSubscriber(self.results, keys=keys))
        self.status()
        return self

    def start_scanner(self, keys=None):
        self.scanner = self.rig.stack.enter_context(FramePublisher(self.frames, keys=keys, lossless=True))
        assert self.scanner.wait_for_subscriber(PATIENCE_S)
        return self

    def status(self, condition=lambda status: True):
        def fitting():
            assert self.process.poll() is None, self.log
            return (status := self.subscriber.next_status(0.2)) and condition(status) and status

        return self.rig.until(fitting)

    def receive(self):
        message = self.subscriber.receive(PATIENCE_S)
        assert message, self.log
        return message

    def serve(self, frame):
        self.scanner.send(frame)
        message = self.receive()
        assert message.result.frame_id == frame.frame_id
        return message

    def reload(self):
        """Gives whether the daemon took the new config."""
        taken, refused = self.log.count("ready:"), self.log.count("reload failed")
        self.process.send_signal(signal.SIGHUP)
        self.rig.until(
            lambda: (self.log.count("ready:"), self.log.count("reload failed")) != (taken, refused)
        )
        return self.log.count("ready:") > taken


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    with rig.stack:
        yield rig


@pytest.fixture
def start(rig, bundles):
    """Starts a daemon: on the first tiny bundle, or with `bundle=None` on the shipped one."""

    def start(config="", *, bundle=bundles / "first", **options):
        return Service(rig, bundle, config, **options)

    return start
