"""Sizes that nothing was tuned to: other probes, depths and T, changing settings, long files, each command."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import click
import numpy as np
from soak import export_tiny_bundle

from sonoedge.benchmarks.bench.stages import plan_of
from sonoedge.benchmarks.bench.stream import require_usable
from sonoedge.edge import Bundle, Reconstructor
from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.backends.cpu.backend import CpuNetwork
from sonoedge.edge.bundle import NETWORK
from sonoedge.edge.graph.network import Graph
from sonoedge.edge.recording import RecordingWriter
from sonoedge.simulation.scenes import THESIS_ACQUISITION, simulate_like
from sonoedge.training.start import find_start

SHAPES = ((300, 64), (1290, 128), (2000, 192), (4000, 256), (8000, 256))
# A forked child would report this process's peak memory as its own, so a small process starts it.
MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def median_ms(work: Callable[[int], object], count: int = 60) -> float:
    times_s = []
    for index in range(count):
        start_s = time.perf_counter()
        work(index)
        times_s.append(time.perf_counter() - start_s)
    return 1e3 * float(np.median(times_s))


def command_row(label: str, *arguments: object) -> str:
    start_s = time.perf_counter()
    line = [sys.executable, "-S", "-c", MEASURED, sys.executable, "-m", "sonoedge.cli", *map(str, arguments)]
    kilobytes = int(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    return f"| {label} | {time.perf_counter() - start_s:.2f} | {kilobytes * 1024 / 1e6:.0f} |"


def frame_row(reconstructor: Reconstructor, shape: tuple[int, int]) -> str:
    rate_hz = THESIS_ACQUISITION.sampling_frequency_hz * max(1, shape[0] // 2000)
    acquisition = THESIS_ACQUISITION.model_copy(update={"sampling_frequency_hz": rate_hz, "depth_m": None})
    frames = [simulate_like(acquisition, shape, seed) for seed in range(2)]

    def changed(index: int) -> None:
        other = acquisition.model_copy(update={"sound_speed_m_s": 1500.0 + index})
        require_usable(reconstructor.reconstruct(replace(frames[index % 2], acquisition=other)))

    front_end = median_ms(
        lambda index: plan_of(reconstructor.bundle, frames[0]).run(frames[index % 2].samples)
    )
    steady = median_ms(lambda index: require_usable(reconstructor.reconstruct(frames[index % 2])))
    depth_mm = 1e3 * acquisition.recorded_depth_m(shape[0])[1]
    times = " | ".join(f"{ms:.1f}" for ms in (front_end, steady, median_ms(changed)))
    return f"| {shape[0]} x {shape[1]} | {depth_mm:.0f} | {times} |"


def passes_row(bundle: Bundle, passes: int) -> str:
    graph, frame = Graph.from_onnx(bundle.read(NETWORK)), bundle.known_frames()[0].frame
    values = plan_of(bundle, frame).run(frame.samples).network_input
    with closing(
        CpuNetwork(graph, bundle.manifest.model_copy(update={"passes": passes}), "float32")
    ) as network:
        return f"| {passes} | {median_ms(lambda _: network(values)):.1f} |"


def small_frame_rows(folder: Path, counts: tuple[int, ...]) -> Iterator[str]:
    """With small frames and a tiny bundle, the time is that of reading, checking and writing."""
    frames = [simulate_like(THESIS_ACQUISITION, (320, 32), seed) for seed in range(4)]
    export_tiny_bundle(tiny := folder / "tiny", frames[0])
    for count in counts:
        with RecordingWriter(scan := folder / f"{count}.h5") as writer:
            for index in range(count):
                writer.write(RecordedFrame(replace(frames[index % 4], frame_id=index)))
        out = folder / f"{count}-out.h5"
        yield command_row(f"`replay`, {count:,} small frames", "replay", scan, "--bundle", tiny, "--out", out)
        yield command_row("`inspect` of the same", "inspect", scan)


def scene_rows(folder: Path, count: int) -> Iterator[str]:
    scenes, results = folder / "scenes.h5", folder / "results.h5"
    yield command_row(
        f"`simulate`, {count} scenes", "simulate", "--out", scenes, "--count", count, "--seed", 9
    )
    yield command_row("`calibrate` on them", "calibrate", scenes, "--out", folder / "calibrated")
    yield command_row("`replay --out`", "replay", scenes, "--out", results)
    yield command_row("`replay --against`", "replay", scenes, "--against", results)
    for kind in ("report", "gif", "dicom"):
        yield command_row(f"`replay --{kind}`", "replay", scenes, f"--{kind}", folder / f"scenes.{kind}")
    yield command_row(
        "`export` of the shipped network",
        *("export", "--model", "sonoedge.training.network:FocusedUNet", "--weights", find_start("shipped")),
        *("--front-end", "focused", "--out", folder / "exported"),
    )


@click.command(help=__doc__)
@click.option("--long", default=10_000, help="The frames of the long recording.")
def main(long: int) -> None:
    with Reconstructor(backend="cpu") as reconstructor:
        print("| samples x elements | depth, mm | front end, ms | whole frame, ms | with new settings, ms |")
        print("|---" * 5 + "|")
        for shape in SHAPES:
            print(frame_row(reconstructor, shape), flush=True)
    print("\n| T | network, ms |\n|---|---|")
    for passes in (2, 10, 32, 64):
        print(passes_row(reconstructor.bundle, passes), flush=True)
    print("\n| command | seconds | peak memory, MB |\n|---|---|---|")
    print(command_row("`--help`", "--help"))
    print(command_row("`doctor`", "doctor"))
    with tempfile.TemporaryDirectory() as name:
        for row in chain(small_frame_rows(Path(name), (10, long)), scene_rows(Path(name), 100)):
            print(row, flush=True)


if __name__ == "__main__":
    main()
