"""A graph's operations and bytes, this machine's ceilings, and the Jetson budget that follows.

python benchmarks/costs.py [BUNDLE]
"""

import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sonoedge.edge.backends.cpu.backend import default_threads
from sonoedge.edge.backends.cpu.session import session
from sonoedge.edge.bundle import NETWORK, Bundle
from sonoedge.edge.front_ends.plan import FrontEndPlan, plan_front_end
from sonoedge.edge.graph.network import INPUT, Graph
from sonoedge.edge.graph.precision import gpu_graph

# Dense FP16 TFLOPS and GB/s, from NVIDIA's figures.
JETSONS = {
    "Orin Nano 8GB Super": (17, 102),
    "Orin NX 16GB": (15, 102),
    "AGX Orin 64GB": (43, 205),
    "AGX Thor": (258, 273),
}
# The shares of those peaks that the budget assumes, and the cost of one kernel within a CUDA graph.
COMPUTE_SHARE, BANDWIDTH_SHARE, KERNEL_US = 0.15, 0.5, 5
# The front end runs in float32 outside the tensor cores, taken as this share of the FP16 peak.
FLOAT32_SHARE = 1 / 8
_FREE = ("Reshape", "Identity", "Relu")


class Cost(NamedTuple):
    gflop: float
    megabytes: float
    kernels: int


def cost(graph: Graph) -> Cost:
    """Convolutions give the operations. For the bytes, every operator but a ReLU reads and writes memory."""
    flop = moved = kernels = 0
    for node in graph.nodes:
        if node.op.startswith("Conv"):
            pixels = graph.shapes[node.output if node.op == "Conv" else node.inputs[0]]
            flop += 2 * graph.constants[node.inputs[1]].size * math.prod(pixels) // pixels[1]
        if node.op not in _FREE:
            kernels += 1
            for name in filter(None, (*node.inputs, node.output)):
                read = node.output if node.op == "Slice" else name
                dtype = graph.constants[name].dtype if name in graph.constants else graph.dtype(name)
                moved += min(math.prod(graph.shapes[name]), math.prod(graph.shapes[read])) * dtype.itemsize
    return Cost(flop / 1e9, moved / 1e6, kernels)


def front_end_cost(plan: FrontEndPlan, samples: int) -> Cost:
    """From kernels.cu: about 40 operations for each element and row, and 10 more for each window."""
    beamformer = plan.beamformer
    elements, taps = len(beamformer.element_x), beamformer.analytic.taps
    delays = len(beamformer.row_z) * len(beamformer.column_x) * elements
    flop = delays * (40 + 10 * len(plan.windows)) + 8 * taps.size * elements
    moved = (
        3 * 4 * samples * elements
        + 2 * 8 * len(taps) * elements
        + 2 * 4 * 24 * math.prod(plan.spec.image_shape)
    )
    return Cost(flop / 1e9, moved / 1e6, 5)


def ceilings() -> tuple[float, float]:
    """GFLOPS of a large float32 matrix product and GB/s of a large copy, on the network's threads."""
    size, cores = 1536, default_threads()
    graph = Graph()
    graph.outputs = [
        graph.add("MatMul", graph.add_input(INPUT, (size, size)), np.ones((size, size), np.float32))
    ]
    product, values = session(graph, cores), np.ones((size, size), np.float32)
    source, target = np.ones((2, cores, 2**28 // cores), np.uint8)
    best = [math.inf, math.inf]
    with ThreadPoolExecutor(cores) as pool:
        work = (lambda: product.run(None, {INPUT: values}), lambda: list(pool.map(np.copyto, target, source)))
        for index in [0, 1] * 8:
            start_s = time.perf_counter()
            work[index]()
            best[index] = min(best[index], time.perf_counter() - start_s)
    return 2 * size**3 / best[0] / 1e9, 2 * source.size / best[1] / 1e9


def main() -> None:
    bundle = Bundle.load(sys.argv[1] if sys.argv[1:] else None)
    known = bundle.known_frames()[0].frame
    plan = plan_front_end(
        bundle.manifest.front_end, known.acquisition, known.samples.shape, np.iscomplexobj(known.samples)
    )
    network = cost(gpu_graph(Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest, "float16"))
    front_end = front_end_cost(plan, len(known.samples))
    for name, each in (("network in float16", network), ("front end", front_end)):
        print(f"{name}: {each.gflop:.2f} GFLOP, {each.megabytes:.0f} MB, at most {each.kernels} kernels")
    print(
        "\n| board | arithmetic, ms | memory, ms | launches, ms | sum, ms | of the GPU at 30 frames/s |\n"
        + "|---" * 6
        + "|"
    )
    for board, (tflops, gb_per_s) in JETSONS.items():
        parts = (
            (network.gflop + front_end.gflop / FLOAT32_SHARE) / (tflops * COMPUTE_SHARE),
            (network.megabytes + front_end.megabytes) / (gb_per_s * BANDWIDTH_SHARE),
            (network.kernels + front_end.kernels) * KERNEL_US / 1e3,
        )
        times = " | ".join(f"{ms:.1f}" for ms in (*parts, sum(parts)))
        print(f"| {board} | {times} | {sum(parts) * 30 / 1e3:.0%} |")


if __name__ == "__main__":
    main()
