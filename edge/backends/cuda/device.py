"""The first GPU, through PyCUDA: its context, one stream, buffers and our kernels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ...errors import InputError
from .kernels import compiled_kernels

_log = logging.getLogger(__name__)
_BLOCK = 128


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Its memory is freed when the last reference goes."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def address(self) -> int:
        return int(self.memory)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False), "version": 2}


class Device:
    """Use it inside `with device:`, which makes its context current on the calling thread."""

    def __init__(self) -> None:
        try:
            self._driver: Any = import_module("pycuda.driver")
        except ImportError as error:
            raise InputError(
                f'PyCUDA does not load ({error}). In the checkout, run: pip install ".[cuda]"'
            ) from None
        try:
            self._driver.init()
            gpu = self._driver.Device(0)
            # The primary context is the one that TensorRT and PyTorch use.
            self._context = gpu.retain_primary_context()
        except self._driver.Error as error:
            raise InputError(f"the GPU does not open ({error}). `sonoedge doctor` says why.") from None
        self.name: str = gpu.name()
        self.capability: tuple[int, int] = gpu.compute_capability()
        with self:
            self._stream = self._driver.Stream()
            self._kernel = cache(
                self._driver.module_from_buffer(compiled_kernels(self.capability)).get_function
            )
        self.stream_handle: int = self._stream.handle

    def __enter__(self) -> "Device":
        self._context.push()
        return self

    def __exit__(self, *_: object) -> None:
        self._context.pop()

    def empty(self, shape: Sequence[int], dtype: Any = np.float32) -> DeviceArray:
        size = max(int(np.prod(shape)) * np.dtype(dtype).itemsize, 1)
        return DeviceArray(self._driver.mem_alloc(size), tuple(shape), np.dtype(dtype))

    def table(self, values: np.ndarray) -> DeviceArray:
        array = self.empty(values.shape, values.dtype)
        self._driver.memcpy_htod(array.memory, np.ascontiguousarray(values))
        return array

    def pinned(self, like: DeviceArray) -> np.ndarray:
        return self._driver.pagelocked_empty(like.shape, like.dtype)

    def upload(self, array: DeviceArray, pinned: np.ndarray) -> None:
        self._driver.memcpy_htod_async(array.memory, pinned, self._stream)

    def download(self, pinned: np.ndarray, array: DeviceArray) -> None:
        self._driver.memcpy_dtoh_async(pinned, array.memory, self._stream)

    def launch(self, kernel: str, threads: int, *arguments: DeviceArray | float) -> None:
        """A Python int goes to the kernel as an unsigned, and a Python float as a float."""
        values = [
            np.uintp(each.address)
            if isinstance(each, DeviceArray)
            else (np.uint32 if isinstance(each, int) else np.float32)(each)
            for each in arguments
        ]
        self._kernel(kernel)(
            *values, block=(_BLOCK, 1, 1), grid=(-(-threads // _BLOCK), 1), stream=self._stream
        )

    def synchronize(self) -> None:
        self._stream.synchronize()

    def release(self) -> None:
        """Frees the stream and the kernels."""
        for name in ("_kernel", "_stream"):
            vars(self).pop(name, None)


class CudaGraph:
    """Replays in one launch all that `enqueue` put on the stream. PyCUDA itself has no graphs."""

    def __init__(self, device: Device, enqueue: Callable[[], None]) -> None:
        self._api: Any = import_module("cuda.bindings.driver")
        self._stream, self._enqueue, self._executable = (
            self._api.CUstream(device.stream_handle),
            enqueue,
            None,
        )
        mode = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            self._call("cuStreamBeginCapture", self._stream, mode)
            try:
                enqueue()
            finally:
                (graph,) = self._call("cuStreamEndCapture", self._stream)
            (self._executable,) = self._call("cuGraphInstantiate", graph, 0)
            self._call("cuGraphDestroy", graph)
        except Exception as error:  # The same work has just run plainly, so only its capture can be at fault.
            _log.warning("The frame runs without a CUDA graph, which could not be captured: %s", error)

    def _call(self, function: str, *arguments: object) -> list[Any]:
        status, *results = getattr(self._api, function)(*arguments)
        if status != self._api.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{function} failed with {status!r}")
        return results

    def __call__(self) -> None:
        if self._executable is None:
            self._enqueue()
        else:
            self._call("cuGraphLaunch", self._executable, self._stream)

    def close(self) -> None:
        if self._executable is not None:
            self._call("cuGraphExecDestroy", self._executable)
            self._executable = None
