"""ONNX Runtime on the CPU."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Shaped
from llvmlite.binding import get_host_cpu_features

from ...bundle import NETWORK, Bundle, Manifest
from ...choices import MaskMode, Precision
from ...errors import InputError
from ...front_ends.plan import FrontEndPlan
from ...graph.network import INPUT, Graph
from ...graph.passes import PASS_OUTPUTS, one_pass, split, with_statistics
from ...graph.upsampling import fuse_upsampling
from ...masks import draw_mask, mask_keys, mask_name
from ..interface import Backend, NetworkOutputs
from .blocked import Blocked, channel_block
from .int8 import Int8
from .lowering import Layout, Lowering, lower
from .session import session

# One for each pass at the usual T. More would mostly wait, and in a container fight over its quota.
_MOST_THREADS = 10


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


def has_int8_dot_product() -> bool:
    """Without one, INT8 is no faster, and on x86 its sums overflow."""
    features = get_host_cpu_features()
    if any(features.get(name) for name in ("avx512vnni", "avxvnni", "dotprod")):
        return True
    # On Linux, LLVM does not report Arm's.
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "asimddp" in cpuinfo.read_text()


class CpuNetwork:
    """Runs the shared part on all threads, then whole passes side by side, each within one core's cache."""

    def __init__(
        self, graph: Graph, manifest: Manifest, precision: Precision, threads: int | None = None
    ) -> None:
        threads = threads or default_threads()
        self._manifest = manifest
        self._workers = min(threads, manifest.rounds)
        self._pool = ThreadPoolExecutor(self._workers, thread_name_prefix="passes")

        statistics = Graph(outputs=list(PASS_OUTPUTS))
        shape = (manifest.passes, *manifest.front_end.image_shape)
        self.samples = {
            statistics.add_input(name, shape): np.empty(shape, np.float32) for name in PASS_OUTPUTS
        }
        self._statistics = session(with_statistics(statistics, manifest.spread), 1)

        graph = fuse_upsampling(one_pass(graph))
        masks = {mask_name(i): each.positions()[None] for i, each in enumerate(manifest.dropouts)}
        lowering = Lowering(graph, graph.emptied(), masks)
        layouts: list[Layout] = [Int8(lowering, manifest.int8_ranges)] if precision == "int8" else []
        layouts += [Blocked(lowering, block)] if (block := channel_block()) else []
        once, each_pass = split(lower(lowering, layouts))
        self._shared_names = once.outputs
        self._once, self._each_pass = session(once, threads), session(each_pass, 1)
        self._positions = list(masks.values())
        self._masks = [
            {name: np.empty(each.shape, np.uint8) for name, each in masks.items()}
            for _ in range(manifest.rounds)
        ]
        self._drawn_keys = np.empty(0)

    def __call__(
        self, network_input: Float32[np.ndarray, "channels height width"], frame_id: int | None = None
    ) -> list[np.ndarray]:
        """The maps of STATISTICS. Until the next call, `samples` holds each pass's image and probability."""
        manifest = self._manifest
        keys = mask_keys(manifest.seed, frame_id, len(manifest.dropouts), manifest.rounds)
        stale, self._drawn_keys = not np.array_equal(keys, self._drawn_keys), np.empty(0)
        values = self._once.run(None, {INPUT: network_input[None]})
        shared = dict(zip(self._shared_names, values, strict=True))
        waiting = iter(range(manifest.rounds))

        def work() -> None:
            for index in waiting:
                if stale:
                    self._draw(index, keys[:, index])
                outputs = self._each_pass.run(None, shared | self._masks[index])
                for samples, output in zip(self.samples.values(), outputs, strict=True):
                    samples[index * manifest.members : (index + 1) * manifest.members] = np.asarray(output)

        others = [self._pool.submit(work) for _ in range(self._workers - 1)]
        work()
        for other in others:
            other.result()
        self._drawn_keys = keys
        return list(map(np.asarray, self._statistics.run(None, self.samples)))

    def _draw(self, index: int, keys: np.ndarray) -> None:
        parts = zip(keys, self._manifest.dropouts, self._positions, self._masks[index].values(), strict=True)
        for key, dropout, positions, mask in parts:
            draw_mask(key, dropout.threshold, positions.ravel(), mask.ravel())

    def close(self) -> None:
        self._pool.shutdown()


class CpuBackend(Backend):
    name = "cpu"

    def __init__(
        self, bundle: Bundle, precision: Precision | None, masks: MaskMode, threads: int | None
    ) -> None:
        if precision is None:
            precision = "int8" if "int8" in bundle.manifest.parity and has_int8_dot_product() else "float32"
        elif precision == "float16" or (precision == "int8" and not has_int8_dot_product()):
            raise InputError(f"this CPU has no instructions for {precision}. Choose float32.")
        self.precision, self._fresh = precision, masks == "fresh"
        self.network = CpuNetwork(Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest, precision, threads)

    def run(
        self, plan: FrontEndPlan, samples: Shaped[np.ndarray, "samples elements"], frame_id: int | None
    ) -> NetworkOutputs:
        network_input, das = plan.run(samples)
        return NetworkOutputs(*self.network(network_input, frame_id if self._fresh else None), das=das)

    def close(self) -> None:
        self.network.close()
