"""On a real GPU. benchmarks/gpu.sh runs these."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from sonoedge.edge.backends import gpu_present, open_backend
from sonoedge.edge.backends.cuda.tensorrt_engine import tensorrt_module
from sonoedge.edge.bundle import Bundle
from sonoedge.edge.front_ends.plan import plan_front_end
from sonoedge.edge.parity import Outcome, breach, measure_parity
from sonoedge.simulation.scenes import simulate_scene

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (gpu_present() and find_spec("pycuda")), reason="needs an NVIDIA GPU and PyCUDA"),
]
needs_tensorrt = pytest.mark.skipif(not tensorrt_module(), reason="needs TensorRT")
needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with CUDA")
BACKENDS = [
    pytest.param("tensorrt", marks=needs_tensorrt),
    pytest.param("torch-cuda", marks=needs_torch_cuda),
]


@pytest.fixture
def own_cache():
    """Engines take a while to build, so these tests share the user's cache with the benchmarks."""


def compare(bundle, frames, name, precision, masks):
    calls = [
        (
            plan_front_end(
                bundle.manifest.front_end,
                frame.acquisition,
                frame.samples.shape,
                np.iscomplexobj(frame.samples),
            ),
            frame.samples,
            index,
        )
        for index, frame in enumerate(frames)
    ]
    with open_backend(bundle, name, precision=precision, masks=masks) as gpu, ThreadPoolExecutor(1) as thread:
        plain = [gpu.run(*call) for call in calls]
        replayed = [thread.submit(gpu.run, *call).result() for call in calls]
    with open_backend(bundle, "cpu", precision="float32", masks=masks) as cpu:
        wanted = [cpu.run(*call) for call in calls]
    for first, second, reference in zip(plain, replayed, wanted, strict=True):
        assert np.array_equal(first.spread, second.spread) and np.array_equal(first.image, second.image)
        assert np.abs(first.das - reference.das).mean() < 1e-4
    return measure_parity(zip(map(Outcome.of, plain), map(Outcome.of, wanted), strict=True))


@pytest.mark.parametrize("name", BACKENDS)
def test_the_shipped_bundle_keeps_parity_with_the_cpu(name, caplog):
    frames = [simulate_scene("tissue", seed).frame for seed in range(4)]
    assert breach(compare(Bundle.load(), frames, name, "float16", "fixed")) is None
    assert "without a CUDA graph" not in caplog.text


@pytest.mark.parametrize("name", BACKENDS)
def test_float32_with_fresh_masks_equals_the_cpu(name, bundle, frames):
    parity = compare(bundle, frames, name, "float32", "fresh")
    assert parity.image_mae < 1e-4 and parity.mwur < 1e-3


@needs_tensorrt
def test_int8_keeps_parity(bundle, frames):
    if "int8" not in bundle.manifest.parity:
        pytest.skip("this CPU cannot export INT8")
    assert breach(compare(bundle, frames, "tensorrt", "int8", "fixed")) is None


@needs_tensorrt
def test_build_checks_its_engine_and_exits_cleanly():
    done = subprocess.run([sys.executable, "-m", "sonoedge.cli", "build"], capture_output=True, text=True)
    assert done.returncode == 0 and "reproduces the known frames" in done.stdout, done.stderr
