"""All that the GPU backends share: the buffers, the masks, and a frame's way from pinned memory and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

import numpy as np
from jaxtyping import Shaped

from ...bundle import NETWORK, Bundle, Manifest
from ...choices import MaskMode, Precision
from ...errors import InputError
from ...front_ends.plan import FrontEndPlan
from ...graph.network import INPUT, Graph
from ...graph.passes import STATISTICS
from ...graph.precision import gpu_graph
from ...masks import mask_keys, mask_name
from ..interface import Backend, NetworkOutputs
from .device import CudaGraph, Device, DeviceArray
from .front_end import CudaFrontEnd
from .tensorrt_engine import TensorRtEngine

_KEPT_PLANS = 8


class Engine(Protocol):
    """Runs a graph on the device's stream, between buffers that never move."""

    name: str
    can_be_captured: bool

    def __init__(self, graph: Graph, device: Device, buffers: Mapping[str, DeviceArray]) -> None: ...

    def enqueue(self) -> None: ...


class CudaNetwork:
    """An engine with its buffers. Use it inside `with device:`."""

    def __init__(self, engine: type[Engine], graph: Graph, manifest: Manifest, device: Device) -> None:
        self._device, self._manifest = device, manifest
        names = graph.inputs + graph.outputs
        self.buffers = {name: device.empty(graph.shapes[name], graph.dtype(name)) for name in names}
        self.engine = engine(graph, device, self.buffers)
        self._keys = [device.empty((manifest.rounds, 2), np.uint32) for _ in manifest.dropouts]
        self._pinned_keys = [device.pinned(keys) for keys in self._keys]
        self._drawn_keys = np.empty(0)

    def draw_masks(self, frame_id: int | None) -> None:
        manifest = self._manifest
        keys = mask_keys(manifest.seed, frame_id, len(manifest.dropouts), manifest.rounds)
        if np.array_equal(keys, self._drawn_keys):
            return
        for index, dropout in enumerate(manifest.dropouts):
            self._pinned_keys[index][:] = keys[index]
            self._device.upload(self._keys[index], self._pinned_keys[index])
            values, masks = int(np.prod(dropout.shape)), self.buffers[mask_name(index)]
            self._device.launch(
                "draw_masks", values, self._keys[index], dropout.threshold, values, manifest.rounds, masks
            )
        self._drawn_keys = keys


@dataclass
class _Route:
    front_end: CudaFrontEnd
    graph: CudaGraph | None = None


class CudaBackend(Backend):
    def __init__(self, engine: type[Engine], bundle: Bundle, precision: Precision, masks: MaskMode) -> None:
        self.name, self.precision, self._fresh = engine.name, precision, masks == "fresh"
        graph = gpu_graph(Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest, precision)
        self._routes: dict[FrontEndPlan, _Route] = {}
        self.device = Device()
        with self.device:
            self.network = CudaNetwork(engine, graph, bundle.manifest, self.device)
            self._das = self.device.empty(bundle.manifest.front_end.image_shape)
            results = [*(self.network.buffers[name] for name in STATISTICS), self._das]
            self._results = [(self.device.pinned(array), array) for array in results]

    def run(
        self, plan: FrontEndPlan, samples: Shaped[np.ndarray, "samples elements"], frame_id: int | None
    ) -> NetworkOutputs:
        with self.device:
            route = self._route(plan, samples)
            enqueue = self._frame(route.front_end)
            route.front_end.load(samples)
            self.network.draw_masks(frame_id if self._fresh else None)
            (route.graph or enqueue)()
            self.device.synchronize()
            outputs = NetworkOutputs(*(np.array(pinned) for pinned, _ in self._results))
            if route.graph is None and self.network.engine.can_be_captured:
                route.graph = CudaGraph(self.device, enqueue)  # TensorRT must have run once before.
        return outputs

    def _frame(self, front_end: CudaFrontEnd) -> Callable[[], None]:
        def enqueue() -> None:
            front_end.enqueue()
            self.network.engine.enqueue()
            for pinned, array in self._results:
                self.device.download(pinned, array)

        return enqueue

    def _route(self, plan: FrontEndPlan, samples: np.ndarray) -> _Route:
        if plan not in self._routes:
            self._forget_routes(keep=_KEPT_PLANS - 1)
            front_end = CudaFrontEnd(self.device, plan, samples, self.network.buffers[INPUT], self._das)
            self._routes[plan] = _Route(front_end)
        return self._routes[plan]

    def _forget_routes(self, keep: int) -> None:
        while len(self._routes) > keep:
            if graph := self._routes.pop(next(iter(self._routes))).graph:
                graph.close()

    def close(self) -> None:
        # PyCUDA leaks whatever is collected on a thread where its context is not current.
        with self.device:
            self._forget_routes(keep=0)
            for name in ("network", "_results", "_das"):
                vars(self).pop(name, None)
            self.device.release()


def gpu_engine(name: str) -> type[Engine]:
    """`auto` is TensorRT, unless only PyTorch is installed."""
    if name == "tensorrt" or (name == "auto" and (find_spec("tensorrt") or not find_spec("torch"))):
        return TensorRtEngine
    if not find_spec("torch"):
        raise InputError("torch-cuda needs PyTorch, which is not installed.")
    from .torch_engine import TorchEngine

    return TorchEngine


def open_cuda_backend(bundle: Bundle, name: str, precision: Precision | None, masks: MaskMode) -> CudaBackend:
    engine = gpu_engine(name)
    if precision == "int8" and engine is not TensorRtEngine:
        raise InputError(f"{engine.name} has no INT8. Choose float16 or float32.")
    precision = precision or ("float16" if "float16" in bundle.manifest.parity else "float32")
    try:
        return CudaBackend(engine, bundle, precision, masks)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. To use the CPU, pass --backend cpu.") from None
