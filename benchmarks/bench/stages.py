"""What `sonoedge bench` measures: each stage, the network beside its peers, and socket to socket."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...edge.acquisition import Frame
from ...edge.backends.interface import NetworkOutputs
from ...edge.bundle import NETWORK, Bundle
from ...edge.front_ends.plan import FrontEndPlan, plan_front_end
from ...edge.graph.network import Graph
from ...edge.reconstructor import Reconstructor
from ...simulation.scenes import simulate_like
from .network import EAGER, SINGLE, WHOLE, Contenders, race, whole_at_batch, without_dropout
from .stream import require_usable

DISTINCT_FRAMES = 8


@dataclass(frozen=True)
class Timing:
    p50_ms: float
    p99_ms: float
    frames_per_s: float

    @classmethod
    def of(cls, times_s: Sequence[float] | np.ndarray) -> "Timing":
        p50, p99 = np.percentile(times_s, (50, 99)).tolist()
        return cls(1e3 * p50, 1e3 * p99, 1 / float(np.mean(times_s)))


@dataclass(frozen=True)
class Report:
    bundle: str
    backend: str
    precision: str
    masks: str
    passes: int
    frame_shape: tuple[int, ...]
    frames: int
    stages: dict[str, Timing]
    network_ms: dict[str, float]
    speed_up: dict[str, float]
    """Of ours over each way of running the network."""
    daemon_memory_mb: float
    version: int = 1

    def lines(self) -> Iterator[str]:
        yield f"{self.bundle} on {self.backend} in {self.precision}, T = {self.passes}, {self.masks} masks"
        yield f"{self.frames} frames of {' x '.join(map(str, self.frame_shape))}\n"
        yield f"{'stage':<34}{'p50, ms':>10}{'p99, ms':>10}{'frames/s':>10}"
        for name, timing in self.stages.items():
            yield f"{name:<34}{timing.p50_ms:>10.2f}{timing.p99_ms:>10.2f}{timing.frames_per_s:>10.1f}"
        yield f"\n{'network alone':<34}{'p50, ms':>10}{'x ours':>10}"
        for name, median_ms in self.network_ms.items():
            yield f"{name:<34}{median_ms:>10.2f}{self.speed_up[name]:>10.2f}"
        if EAGER not in self.network_ms:
            yield f"{EAGER:<34}  needs PyTorch for this device"
        yield f"\nThe daemon holds {self.daemon_memory_mb:.0f} MB."


def frames_like_known(bundle: Bundle, count: int = DISTINCT_FRAMES) -> list[Frame]:
    known = bundle.known_frames()[0].frame
    like, frames = known.samples, []
    for seed in range(count):
        frame = simulate_like(known.acquisition, like.shape, seed, np.iscomplexobj(like))
        samples = frame.samples * min(
            like.std() / frame.samples.std(), np.ptp(np.real(like)) / np.ptp(np.real(frame.samples))
        )
        frames.append(replace(frame, samples=(samples + like.mean()).astype(like.dtype)))
    return frames


def plan_of(bundle: Bundle, frame: Frame) -> FrontEndPlan:
    samples = frame.samples
    return plan_front_end(
        bundle.manifest.front_end, frame.acquisition, samples.shape, np.iscomplexobj(samples)
    )


def time_stages(reconstructor: Reconstructor, frames: Sequence[Frame], count: int) -> dict[str, Timing]:
    backend, in_backend_s, whole_s = reconstructor.backend, [], []
    run = backend.run

    def timed_run(*arguments: Any) -> NetworkOutputs:
        start_s = time.perf_counter()
        outputs = run(*arguments)
        in_backend_s.append(time.perf_counter() - start_s)
        return outputs

    backend.run = timed_run  # pyright: ignore[reportAttributeAccessIssue]
    for index in range(len(frames) + count):
        frame, start_s = replace(frames[index % len(frames)], frame_id=index), time.perf_counter()
        require_usable(reconstructor.reconstruct(frame))
        whole_s.append(time.perf_counter() - start_s)
    del backend.run
    whole, in_backend = np.array([whole_s, in_backend_s])[:, len(frames) :]
    stages = {"checks, scores and verdict": Timing.of(whole - in_backend)}
    if backend.name == "cpu":  # On a GPU the front end and the network are one launch.
        front_end_s = []
        for index in range(count):
            frame, start_s = frames[index % len(frames)], time.perf_counter()
            plan_of(reconstructor.bundle, frame).run(frame.samples)
            front_end_s.append(time.perf_counter() - start_s)
        stages["front end"] = Timing.of(front_end_s)
    return stages | {"front end and network": Timing.of(in_backend), "Reconstructor": Timing.of(whole)}


def time_network(
    reconstructor: Reconstructor, frames: Sequence[Frame], threads: int | None, fresh: bool, seconds: float
) -> dict[str, float]:
    bundle, backend = reconstructor.bundle, reconstructor.backend
    graph = Graph.from_onnx(bundle.read(NETWORK))
    with Contenders(bundle.manifest, backend.name, threads) as contenders:
        runners = {
            "ours": contenders.ours(graph, backend.precision, fresh=fresh),
            WHOLE: contenders.textbook(whole_at_batch(graph, bundle.manifest.rounds)),
            SINGLE: contenders.textbook(without_dropout(graph)),
        }
        if contenders.has_pytorch():
            runners[EAGER] = contenders.eager(contenders.graph_as_pytorch(graph))
        return race(
            runners, [plan_of(bundle, frame).run(frame.samples).network_input for frame in frames], seconds
        )
