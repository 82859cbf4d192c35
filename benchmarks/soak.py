"""Measures the daemon itself, as a real process on loopback. docs/service.md and performance.md hold the figures.

python benchmarks/soak.py soak    memory and latency at the start and end of 100,000 frames (needs PyTorch)
python benchmarks/soak.py cost    start to ready, memory, and the cost per frame beside front end and network
"""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np
import psutil

from sonoedge.edge.acquisition import Frame
from sonoedge.simulation.scenes import THESIS_ACQUISITION, THESIS_SHAPE, simulate_like
from sonoedge.streaming import FramePublisher, ResultSubscriber, Status

PATIENCE_S = 120
STRETCHES = 10
SERVE = ("-m", "sonoedge.cli")
# The real daemon, but once the known frames are reproduced its backend answers at once.
SERVE_WITHOUT_NETWORK = (
    "-c",
    """
from sonoedge.cli.main import main
from sonoedge.streaming.daemon import worker

def open_instant(config, open_real=worker.open_reconstructor):
    reconstructor = open_real(config)
    backend, run = reconstructor.backend, reconstructor.backend.run
    def run_once(*arguments):
        outputs = run(*arguments)
        backend.run = lambda *_: outputs
        return outputs
    backend.run = run_once
    return reconstructor

worker.open_reconstructor = open_instant
main()
""",
)


@dataclass
class Stream:
    process: psutil.Process
    scanner: FramePublisher
    subscriber: ResultSubscriber
    ready_s: float
    sent: int = 0

    def play(self, frames: Sequence[Frame], count: int, period_s: float = 0.0) -> np.ndarray:
        """Sends each frame when the one before is answered, so none is dropped. Gives round trips in ms."""
        round_trips_ms = np.empty(count)
        for index in range(count):
            frame, start_s = replace(frames[self.sent % len(frames)], frame_id=self.sent), time.perf_counter()
            self.scanner.send(frame)
            message = self.subscriber.receive(PATIENCE_S)
            round_trips_ms[index] = 1e3 * (time.perf_counter() - start_s)
            if message is None or message.sequence != self.sent or message.result.verdict == "rejected":
                raise click.ClickException(f"frame {self.sent} was lost or rejected")
            self.sent += 1
            if period_s:
                time.sleep(max(start_s + period_s - time.perf_counter(), 0))
        return round_trips_ms

    def status(self) -> Status:
        status = self.subscriber.next_status(PATIENCE_S)
        assert status and status.received == status.results == self.sent and not status.problems, status
        return status

    @property
    def memory_mb(self) -> float:
        return self.process.memory_info().rss / 1e6


@contextmanager
def serving(folder: Path, config: str = "", program: Sequence[str] = SERVE) -> Iterator[Stream]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        frames, results = (f"tcp://127.0.0.1:{each.getsockname()[1]}" for each in (one, other))
    (path := folder / "config.toml").write_text(f"frames = '{frames}'\nresults = '{results}'\n{config}")
    start_s = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *program, "serve", "--config", path], stderr=subprocess.PIPE
    ) as daemon:
        try:
            assert daemon.stderr
            if b"ready:" not in (line := daemon.stderr.readline()):
                raise click.ClickException(line.decode())
            ready_s = time.perf_counter() - start_s
            with FramePublisher(frames) as scanner, ResultSubscriber(results) as subscriber:
                assert scanner.wait_for_subscriber(PATIENCE_S) and subscriber.next_status(PATIENCE_S)
                yield Stream(psutil.Process(daemon.pid), scanner, subscriber, ready_s)
        finally:
            daemon.terminate()


def export_tiny_bundle(out: Path, example: Frame) -> None:
    import torch

    from sonoedge.edge.front_ends.plan import input_shape
    from sonoedge.edge.front_ends.spec import FrontEndSpec
    from sonoedge.export import export_bundle

    class Tiny(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body = torch.nn.Sequential(torch.nn.Conv2d(input_shape(spec)[0], 8, 1), torch.nn.Dropout())
            self.image, self.mask = torch.nn.Conv2d(8, 1, 1), torch.nn.Conv2d(8, 1, 1)

        def forward(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            values = self.body(values)
            return self.image(values).sigmoid(), self.mask(values).sigmoid()

    spec = FrontEndSpec(kind="focused", image_shape=(32, 16))
    torch.manual_seed(0)
    export_bundle(Tiny(), out, spec, examples=[example], precision="float32")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--frames", "count", default=100_000)
def soak(count: int) -> None:
    frames = [simulate_like(THESIS_ACQUISITION, (320, 32), seed) for seed in range(8)]
    with tempfile.TemporaryDirectory() as name:
        export_tiny_bundle(Path(name) / "tiny", frames[0])
        with serving(Path(name), "bundle = 'tiny'\nbackend = 'cpu'\nthreads = 1") as stream:
            print("| frames | memory, MB | threads | open files | p50, ms | p99, ms |\n" + "|---" * 6 + "|")
            for _ in range(STRETCHES):
                p50, p99 = np.percentile(stream.play(frames, count // STRETCHES), (50, 99))
                held = f"{stream.memory_mb:.1f} | {stream.process.num_threads()} | {stream.process.num_fds()}"
                print(f"| {stream.sent:,} | {held} | {p50:.2f} | {p99:.2f} |", flush=True)
            stream.status()


@main.command()
@click.option("--frames", "count", default=1000)
@click.option("--fps", default=60.0)
def cost(count: int, fps: float) -> None:
    frames = [simulate_like(THESIS_ACQUISITION, THESIS_SHAPE, seed) for seed in range(8)]
    with tempfile.TemporaryDirectory() as name:
        for _ in range(3):
            with serving(Path(name)) as stream:
                stream.play(frames, 20)
                backend = stream.status().backend
                print(
                    f"shipped bundle on {backend}: ready in {stream.ready_s:.2f} s, {stream.memory_mb:.0f} MB"
                )
        print(
            "| recording | receipt to sent, p50 / p99, ms | of that, checks and scores | socket to socket |"
        )
        print("|---" * 4 + "|")
        for label, config in (("off", ""), ("on", "recording = { folder = 'recordings', quota_gb = 0.3 }")):
            with serving(Path(name), config, SERVE_WITHOUT_NETWORK) as stream:
                stream.play(frames, 20, 1 / fps)
                p50, p99 = np.percentile(stream.play(frames, count, 1 / fps), (50, 99))
                status = stream.status()
            assert not (status.recording and status.recording.lost), status
            total, checks = status.stage_latency_ms["total"], status.stage_latency_ms["reconstruct"]
            print(
                f"| {label} | {total.p50:.2f} / {total.p99:.2f} | {checks.p50:.2f} | {p50:.2f} / {p99:.2f} |"
            )


if __name__ == "__main__":
    main()
