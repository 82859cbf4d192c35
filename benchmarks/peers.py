"""Our network and front end beside their peers, in one run and on the same weights. Needs the test extra.

A: T eager passes of the original PyTorch module, MWUR in NumPy. B: the original network, whole, at batch T.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import click
import numpy as np
import torch
from costs import ceilings, cost

from sonoedge.benchmarks.bench.network import Contenders, Runner, race, whole_at_batch, without_dropout
from sonoedge.benchmarks.bench.stages import frames_like_known, plan_of
from sonoedge.benchmarks.bench.stream import require_usable
from sonoedge.edge import Bundle, Frame, Reconstructor
from sonoedge.edge.backends.cpu.backend import has_int8_dot_product
from sonoedge.edge.backends.cuda.device import Device
from sonoedge.edge.backends.cuda.front_end import CudaFrontEnd
from sonoedge.edge.backends.interface import NetworkOutputs
from sonoedge.edge.bundle import NETWORK, Manifest
from sonoedge.edge.choices import BackendName
from sonoedge.edge.front_ends.beamforming import DAS_WINDOW
from sonoedge.edge.front_ends.plan import input_shape
from sonoedge.edge.front_ends.spec import FrontEndSpec, TrainedAcquisition
from sonoedge.edge.graph.network import Graph
from sonoedge.edge.graph.passes import one_pass, with_passes
from sonoedge.edge.graph.rewrites import fold_norms, fold_scales, rewrite
from sonoedge.edge.graph.upsampling import fuse_upsampling
from sonoedge.edge.parity import Outcome, breach, measure_parity
from sonoedge.export import Network
from sonoedge.export.ensemble import Ensemble
from sonoedge.export.frames import Case
from sonoedge.export.loading import load_weights
from sonoedge.export.precisions import int8_ranges
from sonoedge.training.network import FocusedUNet, thesis_network
from sonoedge.training.start import find_start

PASSES = 10


@dataclass
class Subject:
    name: str
    model: torch.nn.Module
    manifest: Manifest
    graph: Graph
    """As a bundle holds it."""
    original: Graph
    """One pass as written, with only its norms and scales folded, as any exporter would."""
    inputs: list[np.ndarray]


def subject(
    name: str, model: torch.nn.Module, spec: FrontEndSpec, frames: Sequence[Frame], int8: bool
) -> Subject:
    cases, network = [Case.of(frame, spec) for frame in frames], Network(model)
    inputs = [case.front_end.network_input for case in cases]
    ensemble = Ensemble(network, inputs[0])
    traced, dropouts = ensemble.traced(), ensemble.dropouts
    manifest = Manifest(name=name, front_end=spec, passes=PASSES, seed=0, dropouts=dropouts)
    graph = rewrite(traced)
    if int8:
        manifest = manifest.model_copy(update={"int8_ranges": int8_ranges(graph, manifest, cases[:4])})
    return Subject(name, model, manifest, graph, fold_scales(fold_norms(traced)), inputs)


def subjects(
    shipped: Bundle, frames: Sequence[Frame], widths: Sequence[int], int8: bool
) -> Iterator[Subject]:
    """The thesis's networks have seeded random weights, which take as long as trained ones."""
    manifest = shipped.manifest
    model = FocusedUNet()
    load_weights(model, find_start("shipped"))
    ours = subject("shipped", model, manifest.front_end, frames, False)
    ours.manifest, ours.graph = manifest, one_pass(Graph.from_onnx(shipped.read(NETWORK)))
    yield ours
    samples, elements = frames[0].samples.shape
    trained = TrainedAcquisition(acquisition=frames[0].acquisition, samples=samples, elements=elements)
    for width in widths:
        torch.manual_seed(width)
        yield subject(
            f"thesis, width {width}",
            thesis_network(width),
            FrontEndSpec(kind="iq", trained_on=trained),
            frames,
            int8,
        )


def require_parity(lower: Runner, exact: Runner, each: Subject) -> None:
    """On the frames that took no part in choosing the ranges."""

    def outcome(runner: Runner, values: np.ndarray) -> Outcome:
        return Outcome.of(NetworkOutputs(*runner(values), das=values))

    parity = measure_parity((outcome(lower, values), outcome(exact, values)) for values in each.inputs[4:])
    if problem := breach(parity):
        raise click.ClickException(f"{each.name} in INT8: {problem}")
    click.echo(f"{each.name} in INT8: MWUR within {parity.mwur:.2%}", err=True)


def network_row(each: Subject, backend: str, seconds: float, gflops: float | None) -> str:
    whole = whole_at_batch(each.original, PASSES)
    for module in each.model.modules():
        module.training = isinstance(module, torch.nn.Dropout)
    with Contenders(each.manifest, backend) as contenders:
        runners = {
            "B": contenders.textbook(whole),
            "plain": contenders.textbook(without_dropout(each.original)),
            "ours": contenders.ours(each.graph, contenders.textbook_precision),
            "fresh": contenders.ours(each.graph, contenders.textbook_precision, fresh=True),
        }
        if contenders.has_pytorch():
            runners["A"] = contenders.eager(each.model.to(contenders.torch_device))
        if each.manifest.int8_ranges and backend == "cpu":
            runners["INT8"] = contenders.ours(each.graph, "int8")
        if backend != "cpu":
            runners["fused"] = contenders.ours(fuse_upsampling(each.graph), "float16")
        ms = race(runners, each.inputs, seconds)
        if "INT8" in runners:
            require_parity(runners["INT8"], runners["ours"], each)
    own = cost(with_passes(fuse_upsampling(each.graph) if backend == "cpu" else each.graph, PASSES)).gflop
    best = min(ms["ours"], ms.get("INT8", np.inf))
    cells = [
        f"{ms[name]:.4g}" if name in ms else ""
        for name in ("A", "B", "plain", "ours", "fresh", "INT8" if backend == "cpu" else "fused")
    ]
    cells += [
        f"{ms['A'] / ms['ours']:.1f}" if "A" in ms else "",
        f"{ms['B'] / ms['ours']:.2f}",
        f"{ms['B'] / best:.2f}",
    ]
    cells += [f"{cost(whole).gflop:.1f}", f"{own:.1f}", f"{1e3 * own / gflops:.3g}" if gflops else ""]
    return f"| {each.name} | {' | '.join(cells)} |"


def pixels_m(bundle: Bundle, frame: Frame) -> list[np.ndarray]:
    plan, (depth, width) = plan_of(bundle, frame), bundle.manifest.front_end.image_shape
    return list(np.meshgrid(np.linspace(*plan.x_m, width), np.linspace(*plan.z_m, depth)))


def f_number(half_width: float) -> float:
    return 0.5 / np.tan(np.arcsin(half_width))


def cpu_front_ends(bundle: Bundle, like: Frame) -> dict[str, Callable[[np.ndarray], object]]:
    """PyMUST makes one image, at f/1.75, with its sparse matrix built beforehand. We make 24 channels."""
    import pymust

    acquisition, elements = like.acquisition, like.samples.shape[1]
    param = pymust.utils.Param()
    param.fs, param.fc = acquisition.sampling_frequency_hz, acquisition.center_frequency_hz
    param.pitch, param.c, param.Nelements = acquisition.pitch_m, acquisition.sound_speed_m_s, elements
    param.t0, param.fnumber = np.array([acquisition.start_time_s]), f_number(DAS_WINDOW.half_width)
    iq = pymust.rf2iq(like.samples.astype(np.float32), param)
    matrix = pymust.dasmtx(iq, *pixels_m(bundle, like), np.zeros((1, elements)), param).tocsr()
    return {
        "ours": plan_of(bundle, like).run,
        "PyMUST": lambda rf: pymust.bmode(matrix @ pymust.rf2iq(rf.astype(np.float32), param).ravel("F"), 60),
    }


def gpu_front_ends(bundle: Bundle, like: Frame, device: Device) -> dict[str, Callable[[np.ndarray], object]]:
    """Both from samples on the host. mach makes one image, and is spared the demodulation."""
    import mach

    spec, acquisition = bundle.manifest.front_end, like.acquisition
    buffers = device.empty((1, *input_shape(spec))), device.empty(spec.image_shape)
    front_end = CudaFrontEnd(device, plan_of(bundle, like), like.samples, *buffers)

    def ours(rf: np.ndarray) -> None:
        front_end.load(rf)
        front_end.enqueue()
        device.synchronize()

    x_m, z_m = (each.ravel() for each in pixels_m(bundle, like))
    element_x_m = acquisition.element_x_m(like.samples.shape[1])
    geometry = [
        torch.tensor(values, dtype=torch.float32, device="cuda").contiguous()
        for values in (
            np.outer(element_x_m, (1, 0, 0)),
            np.stack([x_m, 0 * x_m, z_m], 1),
            z_m / acquisition.sound_speed_m_s,
        )
    ]

    def theirs(rf: np.ndarray) -> None:
        mach.beamform(
            torch.from_numpy(rf).cuda().float().T.contiguous()[..., None],
            *geometry,
            rx_start_s=acquisition.start_time_s,
            sampling_freq_hz=acquisition.sampling_frequency_hz,
            f_number=float(f_number(DAS_WINDOW.half_width)),
            sound_speed_m_s=acquisition.sound_speed_m_s,
        )
        torch.cuda.synchronize()

    return {"ours": ours, "mach-beamform": theirs}


@click.command(help=__doc__)
@click.option(
    "--backend", type=click.Choice([name for name in get_args(BackendName) if name != "auto"]), default="cpu"
)
@click.option(
    "--width", "widths", multiple=True, type=int, default=(16, 32, 64), help="Of the thesis's network."
)
@click.option("--seconds", default=2.0, help="For each peer.")
def main(backend: str, widths: Sequence[int], seconds: float) -> None:
    shipped, gflops = Bundle.load(), None
    frames = frames_like_known(shipped)
    with Reconstructor(shipped, backend="cpu") as reconstructor:
        for frame in frames:
            require_usable(reconstructor.reconstruct(frame))
    if backend == "cpu":
        gflops, gb_per_s = ceilings()
        print(f"ceilings: {gflops:.0f} GFLOPS in float32, {gb_per_s:.0f} GB/s\n")
    columns = [
        "network",
        "A",
        "B",
        "one plain pass",
        "ours",
        "fresh masks",
        "INT8" if backend == "cpu" else "upsampling fused",
    ]
    columns += ["A / ours", "B / ours", "B / our best", "B, GFLOP", "ours, GFLOP", "floor"]
    print(f"Times in ms.\n\n| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for each in subjects(shipped, frames, widths, backend == "cpu" and has_int8_dot_product()):
        print(network_row(each, backend, seconds, gflops), flush=True)

    samples = [frame.samples for frame in frames]
    if backend == "cpu":
        ms = race(cpu_front_ends(shipped, frames[0]), samples, seconds)
    else:
        with Device() as device:
            ms = race(gpu_front_ends(shipped, frames[0], device), samples, seconds)
    print("\nfront end: " + ", ".join(f"{name} {value:.3g} ms" for name, value in ms.items()))


if __name__ == "__main__":
    main()
