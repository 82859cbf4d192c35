"""Times a network against the textbook ways of running it, in one process and on the same inputs."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnxruntime

from ...edge.backends.cpu.backend import CpuNetwork, default_threads
from ...edge.backends.cuda.backend import CudaNetwork, gpu_engine
from ...edge.backends.cuda.device import Device
from ...edge.bundle import Manifest
from ...edge.choices import Precision
from ...edge.graph.batching import batched
from ...edge.graph.network import INPUT, Graph
from ...edge.graph.passes import mask_inputs, one_pass, with_statistics
from ...edge.graph.precision import gpu_graph, in_float16
from ...edge.masks import draw_masks
from ...edge.uncertainty import MASK_THRESHOLD, scores

Runner = Callable[[np.ndarray], Any]
EAGER, WHOLE, SINGLE = "T eager PyTorch passes", "whole network at batch T", "one pass without dropout"
_ROUNDS = 3
# Longer than ONNX Runtime's and PyTorch's idle threads spin.
_PAUSE_S = 0.1


def race(runners: Mapping[str, Runner], inputs: Sequence[Any], seconds: float) -> dict[str, float]:
    """Each runner's median in ms. They take turns, so that a slow spell of the machine falls on all."""
    times_s: dict[str, list[float]] = {name: [] for name in runners}
    for runner in runners.values():
        runner(inputs[0])
    for _ in range(_ROUNDS):
        for name, runner in runners.items():
            time.sleep(_PAUSE_S)
            end_s = time.perf_counter() + seconds / _ROUNDS
            while (start_s := time.perf_counter()) < end_s or not times_s[name]:
                runner(inputs[len(times_s[name]) % len(inputs)])
                times_s[name].append(time.perf_counter() - start_s)
    return {name: 1e3 * float(np.median(each)) for name, each in times_s.items()}


def whole_at_batch(graph: Graph, passes: int) -> Graph:
    """Every layer, the encoder too, at batch T. Only the preprocessing before the first convolutions runs once."""
    one = one_pass(graph)
    layers = [node.output for node in one.nodes if node.op == "Conv"]
    return batched(one, passes, one.reached_from([*mask_inputs(one), *layers]))


def without_dropout(graph: Graph) -> Graph:
    one = one_pass(graph)
    ones = {name: np.ones(one.shapes[name], np.uint8) for name in mask_inputs(one)}
    casts = {node.output for node in one.nodes if node.inputs[0] in ones}
    nodes = [
        replace(n, op="Identity", inputs=n.inputs[:1]) if n.op == "Mul" and n.inputs[1] in casts else n
        for n in one.nodes
    ]
    return replace(one, inputs=[INPUT], nodes=nodes, constants=one.constants | ones).pruned()


class Contenders(ExitStack):
    """Makes the runners for one backend, and closes them."""

    def __init__(self, manifest: Manifest, backend: str, threads: int | None = None) -> None:
        super().__init__()
        self.manifest, self.backend, self.threads = manifest, backend, threads or default_threads()
        self.textbook_precision: Precision = "float32" if backend == "cpu" else "float16"
        self._device = None if backend == "cpu" else self.enter_context(Device())

    def ours(self, graph: Graph, precision: Precision, *, fresh: bool = False) -> Runner:
        if self._device:
            return self._on_gpu(self._device, gpu_graph(graph, self.manifest, precision), fresh)
        network = self.enter_context(closing(CpuNetwork(graph, self.manifest, precision, self.threads)))
        return lambda values: network(values, time.monotonic_ns() if fresh else None)

    def textbook(self, graph: Graph) -> Runner:
        """The graph handed to the runtime as it is, with the runtime's own optimiser and thread pool."""
        if self._device:
            return self._on_gpu(
                self._device, with_statistics(in_float16(graph, {}), self.manifest.spread), False
            )
        graph, manifest = with_statistics(graph, self.manifest.spread), self.manifest
        masks = draw_masks(manifest.dropouts, manifest.rounds, manifest.seed)
        # The masks are drawn beforehand and handed over as floats, which is the cheapest for this graph.
        feeds = {name: masks[name].astype(np.float32) for name in mask_inputs(graph)}
        graph.dtypes |= dict.fromkeys(feeds, np.dtype(np.float32))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(graph.to_onnx(), options, providers=["CPUExecutionProvider"])
        return lambda values: session.run(None, {INPUT: values[None], **feeds})

    def _on_gpu(self, device: Device, graph: Graph, fresh: bool) -> Runner:
        network = CudaNetwork(gpu_engine(self.backend), graph, self.manifest, device)
        pinned = device.pinned(network.buffers[INPUT])
        results = [(device.pinned(network.buffers[name]), network.buffers[name]) for name in graph.outputs]
        loaded = False

        def run(values: np.ndarray) -> list[np.ndarray]:
            nonlocal loaded
            if not loaded:  # When served, the front end leaves the input on the GPU.
                pinned[:], loaded = values, True
                device.upload(network.buffers[INPUT], pinned)
            if mask_inputs(graph):
                network.draw_masks(time.monotonic_ns() if fresh else None)
            network.engine.enqueue()
            for result in results:
                device.download(*result)
            device.synchronize()
            return [host for host, _ in results]

        return run

    def eager(self, network: Callable[[Any], Sequence[Any]]) -> Runner:
        """The thesis's way: T passes of a PyTorch function with its own dropout, and MWUR in NumPy."""
        import torch

        torch.set_num_threads(self.threads)

        def run(values: np.ndarray) -> float:
            tensor = torch.from_numpy(values)[None].to(self.torch_device)
            with torch.inference_mode():
                passes = [
                    torch.stack([each.flatten(0, -3) for each in network(tensor)])
                    for _ in range(self.manifest.rounds)
                ]
                images, probabilities = torch.cat(passes, 1).cpu().numpy()
            images.mean(axis=0)
            return scores(
                probabilities.mean(axis=0), images.std(axis=0), (probabilities > MASK_THRESHOLD).any(axis=0)
            ).mwur

        return run

    @property
    def torch_device(self) -> str:
        return "cuda" if self._device else "cpu"

    def has_pytorch(self) -> bool:
        return bool(find_spec("torch")) and (not self._device or import_module("torch").cuda.is_available())

    def graph_as_pytorch(self, graph: Graph) -> Callable[[Any], Sequence[Any]]:
        """One eager pass of a bundle's graph, for when the network's source is not at hand."""
        import torch

        from ...edge.graph.in_torch import TorchGraph

        one = TorchGraph(one_pass(graph), self.torch_device)
        names, dropouts = mask_inputs(graph), self.manifest.dropouts

        def run(values: torch.Tensor) -> list[torch.Tensor]:
            masks = (values.new_empty(1, *each.shape).bernoulli_(1 - each.rate) for each in dropouts)
            return one({INPUT: values, **dict(zip(names, masks, strict=True))})

        return run
