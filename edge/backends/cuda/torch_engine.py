"""The graph through PyTorch on CUDA, for a GPU without TensorRT."""

from collections.abc import Mapping

import torch

from ...errors import InputError
from ...graph.in_torch import TorchGraph
from ...graph.network import Graph
from .device import Device, DeviceArray


class TorchEngine:
    name = "torch-cuda"
    can_be_captured = False  # Its allocator may hand the captured addresses to something else.

    def __init__(self, graph: Graph, device: Device, buffers: Mapping[str, DeviceArray]) -> None:
        if not torch.cuda.is_available():
            raise InputError(
                f"PyTorch {torch.__version__} has no CUDA here. Install TensorRT, or a CUDA build."
            )
        self._stream = torch.cuda.ExternalStream(device.stream_handle)
        with torch.cuda.stream(self._stream):
            self._graph = TorchGraph(graph, "cuda")
            self._inputs = {name: torch.as_tensor(buffers[name], device="cuda") for name in graph.inputs}
            self._outputs = [torch.as_tensor(buffers[name], device="cuda") for name in graph.outputs]

    def enqueue(self) -> None:
        repeatable = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with torch.cuda.stream(self._stream), repeatable:
            for output, values in zip(self._outputs, self._graph(self._inputs), strict=True):
                output.copy_(values)
