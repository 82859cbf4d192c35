import ctypes
import re
import shutil
import struct
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sonoedge.edge.acquisition import Acquisition
from sonoedge.edge.backends.cpu.backend import has_int8_dot_product
from sonoedge.edge.backends.cuda import device as cuda_device
from sonoedge.edge.backends.cuda.kernels import kernel_source
from sonoedge.edge.front_ends.features import CHANNELS
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.edge.graph.in_torch import TorchGraph
from sonoedge.export import export_bundle
from sonoedge.simulation.scenes import simulate_like
from sonoedge.training.network import THESIS_DROPOUT, DualBranchUNet


@pytest.fixture(scope="session")
def frames():
    acquisition = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=3e-4)
    return [simulate_like(acquisition, (400, 32), seed) for seed in range(3)]


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, frames):
    """Small, but with enough pixels for MWUR to be steady under other masks and precisions."""
    torch.manual_seed(0)
    model = DualBranchUNet(CHANNELS, [4, 8, 8, 8, 20], [20, 8, 16, 16], 1, THESIS_DROPOUT)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            torch.nn.init.kaiming_normal_(module.weight, a=1)
    torch.nn.init.constant_(model.mask_head.bias, -8)
    precision = "int8" if has_int8_dot_product() else "float16"
    spec = FrontEndSpec(kind="focused", image_shape=(128, 64))
    return export_bundle(
        model, tmp_path_factory.mktemp("bundle"), spec, examples=frames[:1], precision=precision
    )


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def kernels_on_cpu(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    source = Path(__file__).with_name("kernels_on_cpu.h").read_text() + kernel_source()
    source += "".join(f"LAUNCHER({name})\n" for name in re.findall(r"__global__ void (\w+)", source))
    library = tmp_path_factory.mktemp("kernels") / "kernels.so"
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(library))


class Memory:
    def __init__(self, size):
        self.bytes = np.full(size, 0xFF, np.uint8)  # NaN, so that reading what was never written shows.

    def __int__(self):
        return self.bytes.ctypes.data


class PretendGpu:
    """PyCUDA and cuda-bindings over host memory, running the real kernel source. No proof of a GPU.

    Like a stream, it does no work until it is synchronised; like a driver, it needs a context on the thread.
    """

    def __init__(self, kernels):
        self.kernels, self.queue, self.capture = kernels, [], None
        self.contexts, self.graphs, self.graph_launches, self.capture_fails = [], {}, 0, False
        context = SimpleNamespace(
            push=lambda: self.contexts.append(threading.get_ident()),
            pop=lambda: self.contexts.remove(threading.get_ident()),
        )
        self.pycuda = SimpleNamespace(
            Error=RuntimeError,
            init=lambda: None,
            Device=lambda _: SimpleNamespace(
                retain_primary_context=lambda: context,
                name=lambda: "pretend",
                compute_capability=lambda: (8, 7),
            ),
            Stream=lambda: SimpleNamespace(handle=1, synchronize=self.synchronize),
            module_from_buffer=lambda _: SimpleNamespace(
                get_function=lambda name: partial(self.launch, name)
            ),
            mem_alloc=Memory,
            pagelocked_empty=np.empty,
            memcpy_htod=lambda memory, host: np.copyto(memory.bytes, host.ravel().view(np.uint8)),
            memcpy_htod_async=lambda memory, host, _: self.put(
                np.copyto, memory.bytes, host.ravel().view(np.uint8)
            ),
            memcpy_dtoh_async=lambda host, memory, _: self.put(
                np.copyto, host.ravel().view(np.uint8), memory.bytes
            ),
        )
        self.bindings = SimpleNamespace(
            CUstream=int,
            CUresult=SimpleNamespace(CUDA_SUCCESS=0),
            CUstreamCaptureMode=SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=1),
            cuStreamBeginCapture=lambda stream, mode: [setattr(self, "capture", []) or 0],
            cuStreamEndCapture=self.end_capture,
            cuGraphInstantiate=lambda graph, flags: (0, id(self.graphs.setdefault(id(graph), graph))),
            cuGraphDestroy=lambda graph: [0],
            cuGraphLaunch=self.launch_graph,
            cuGraphExecDestroy=lambda graph: [self.graphs.pop(graph) and 0],
        )

    def put(self, work, *arguments):
        assert threading.get_ident() in self.contexts
        (self.queue if self.capture is None else self.capture).append(partial(work, *arguments))

    def launch(self, name, *values, block, grid, stream):
        packed = struct.pack("".join(value.dtype.char for value in values), *values)

        def run():
            assert getattr(self.kernels, f"launch_{name}")(grid[0], block[0], packed) == len(packed)

        self.put(run)

    def end_capture(self, stream):
        graph, self.capture = self.capture, None
        return (901, None) if self.capture_fails else (0, graph)

    def launch_graph(self, graph, stream):
        self.graph_launches += 1
        self.queue += self.graphs[graph]
        return [0]

    def synchronize(self):
        assert self.capture is None
        while self.queue:
            self.queue.pop(0)()

    @staticmethod
    def view(array):
        return array.memory.bytes.view(array.dtype).reshape(array.shape)

    def engine(self):
        gpu = self

        class Engine:
            name, can_be_captured = "pretend", True

            def __init__(self, graph, device, buffers):
                self.graph = TorchGraph(graph)
                self.tensors = {name: torch.from_numpy(gpu.view(array)) for name, array in buffers.items()}

            def enqueue(self):
                gpu.put(self.run)

            def run(self):
                inputs = {name: self.tensors[name] for name in self.graph.graph.inputs}
                for name, values in zip(self.graph.graph.outputs, self.graph(inputs), strict=True):
                    self.tensors[name].copy_(values)

        return Engine


@pytest.fixture
def pretend_gpu(kernels_on_cpu, monkeypatch):
    gpu = PretendGpu(kernels_on_cpu)
    monkeypatch.setitem(sys.modules, "pycuda.driver", gpu.pycuda)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", gpu.bindings)
    monkeypatch.setattr(cuda_device, "compiled_kernels", lambda capability: b"")
    return gpu
