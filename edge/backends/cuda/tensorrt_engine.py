"""The graph as a TensorRT engine, built on the device that runs it."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...errors import CheckFailed, InputError
from ...graph.network import Graph
from .cache import cache_path, cached
from .device import Device, DeviceArray


def tensorrt_module() -> str | None:
    """TensorRT, or else TensorRT-RTX, whose API is the same as far as we use it."""
    return next(filter(find_spec, ("tensorrt", "tensorrt_rtx")), None)


@cache
def _library() -> tuple[Any, Any]:
    """The module, and the one logger that it allows in a process."""
    try:
        trt: Any = import_module(tensorrt_module() or "tensorrt")
    except ImportError as error:
        raise InputError(
            f"TensorRT does not load ({error}). On a Jetson it is apt's python3-libnvinfer, which a venv "
            'sees with --system-site-packages; elsewhere run: pip install ".[tensorrt]"'
        ) from None
    return trt, trt.Logger(trt.Logger.ERROR)


def build_engine(onnx: bytes) -> bytes:
    """Strongly typed: the graph's own types set each layer's precision."""
    trt, logger = _library()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx):
        problem = " ".join(str(parser.get_error(0)).split())
        raise InputError(f"TensorRT {trt.__version__} cannot read the network: {problem}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise CheckFailed(f"TensorRT {trt.__version__} could not build the engine; its own message is above.")
    return bytes(engine)


def engine_path(onnx: bytes, gpu: str, capability: tuple[int, int]) -> Path:
    trt, _ = _library()
    return cache_path(".engine", onnx, trt.__name__, trt.__version__, gpu, str(capability))


class TensorRtEngine:
    name = "tensorrt"
    can_be_captured = True

    def __init__(self, graph: Graph, device: Device, buffers: Mapping[str, DeviceArray]) -> None:
        trt, logger = _library()
        onnx = graph.to_onnx()
        self.path = engine_path(onnx, device.name, device.capability)
        self._runtime, self._stream_handle = trt.Runtime(logger), device.stream_handle
        for rebuild in (
            False,
            True,
        ):  # TensorRT itself may find a cached engine stale, as after a new driver.
            plan = cached(self.path, lambda: build_engine(onnx), rebuild=rebuild)
            if (engine := self._runtime.deserialize_cuda_engine(plan)) is not None:
                break
        if engine is None or (context := engine.create_execution_context()) is None:
            raise CheckFailed("TensorRT cannot load the engine that it built; its own message is above.")
        self._engine, self._context = engine, context
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if not context.set_tensor_address(name, buffers[name].address):
                raise CheckFailed(f"TensorRT refused the buffer for {name}; its own message is above.")

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self._stream_handle):
            raise RuntimeError("TensorRT could not enqueue the engine.")
