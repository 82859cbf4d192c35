"""The GPU's kernels and host code, on the CPU against numba and ONNX Runtime. No proof that CUDA works."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest
from torch import nn

from sonoedge.edge.acquisition import Acquisition
from sonoedge.edge.backends import open_backend
from sonoedge.edge.backends.cuda import kernels as cuda_kernels
from sonoedge.edge.backends.cuda.backend import CudaBackend
from sonoedge.edge.backends.cuda.device import Device
from sonoedge.edge.backends.cuda.front_end import CudaFrontEnd
from sonoedge.edge.front_ends.plan import input_shape, plan_front_end
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.edge.parity import reproduce_known_frames
from sonoedge.export import Network, export_bundle
from sonoedge.simulation.scenes import simulate_like


def plan_of(spec, frame, **changes):
    acquisition = frame.acquisition.model_copy(update=changes)
    return plan_front_end(spec, acquisition, frame.samples.shape, np.iscomplexobj(frame.samples))


@pytest.mark.skipif(not cuda_kernels.find_nvcc(), reason="needs nvcc")
def test_kernels_compile_for_orin_and_then_need_no_compiler(monkeypatch):
    cubin = cuda_kernels.compiled_kernels((8, 7))
    assert cubin.startswith(b"\x7fELF") and b"beamform" in cubin and b"draw_masks" in cubin
    monkeypatch.setattr(cuda_kernels, "find_nvcc", lambda: None)
    assert cuda_kernels.compiled_kernels((8, 7)) == cubin


@pytest.mark.parametrize("kind", ["focused", "das", "das-iq", "iq", "rf"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"angle_rad": 0.2, "start_time_s": 2e-6, "depth_m": (0.004, 0.012)},
        {"sampling_frequency_hz": 10e6, "demodulation_frequency_hz": 5e6},
        {"one_way": True},
    ],
    ids=["plain", "steered", "complex", "one way"],
)
def test_front_end_kernels_match_numba(pretend_gpu, kind, settings):
    probe = {"sampling_frequency_hz": 20e6, "center_frequency_hz": 5e6, "pitch_m": 3e-4}
    acquisition = Acquisition(**probe | settings)
    frame = simulate_like(acquisition, (400, 24), 1, "demodulation_frequency_hz" in settings)
    spec = FrontEndSpec.like(frame, kind, image_shape=(50, 21), dynamic_range_db=50)
    plan = plan_of(spec, frame)
    with Device() as device:
        network_input, das = device.empty((1, *input_shape(spec))), device.empty(spec.image_shape)
        front_end = CudaFrontEnd(device, plan, frame.samples, network_input, das)
        front_end.load(frame.samples)
        front_end.enqueue()
        device.synchronize()
    wanted = plan.run(frame.samples)
    for got, reference in zip(
        (pretend_gpu.view(network_input)[0], pretend_gpu.view(das)), wanted, strict=True
    ):
        gap = np.abs(got - reference) / np.abs(reference).max()
        assert gap.mean() < 2e-5 and gap.max() < 5e-3


@pytest.mark.parametrize("capture_fails", [False, True])
def test_frames_match_the_cpu_as_settings_masks_and_threads_change(
    pretend_gpu, bundle, frames, capture_fails
):
    pretend_gpu.capture_fails = capture_fails
    spec = bundle.manifest.front_end
    plans = [plan_of(spec, frames[0]), plan_of(spec, frames[0], depth_m=(0.002, 0.01))]
    calls = [
        (plans[i % 2], frames[i % 3].samples, frame_id) for i, frame_id in enumerate([None, 5, 5, 6, None])
    ]
    with (
        CudaBackend(pretend_gpu.engine(), bundle, "float32", "fresh") as gpu,
        ThreadPoolExecutor(1) as thread,
    ):
        outputs = [thread.submit(gpu.run, *call).result() for call in calls]
    with open_backend(bundle, "cpu", precision="float32", masks="fresh") as cpu:
        for got, call in zip(outputs, calls, strict=True):
            for ours, theirs in zip(astuple(got), astuple(cpu.run(*call)), strict=True):
                assert ours.dtype == theirs.dtype
                assert np.abs(ours.astype(float) - theirs).mean() < 1e-4
    assert pretend_gpu.graph_launches == (0 if capture_fails else 3)
    assert not pretend_gpu.graphs and not pretend_gpu.contexts


def test_an_ensemble_with_and_without_dropout_matches_the_cpu(pretend_gpu, frames, tmp_path):
    models = [nn.Sequential(nn.Conv2d(2, 4, 1), nn.Dropout(rate), nn.Conv2d(4, 1, 1)) for rate in (0, 0.3)]
    spec = FrontEndSpec(kind="das-iq", image_shape=(32, 16))
    network = Network(models, postprocess=nn.Sigmoid(), outputs=("image",))
    bundle = export_bundle(network, tmp_path / "b", spec, passes=6, precision="float32")
    call = plan_of(spec, frames[0]), frames[0].samples, None
    with (
        CudaBackend(pretend_gpu.engine(), bundle, "float32", "fixed") as gpu,
        open_backend(bundle, "cpu") as cpu,
    ):
        for ours, theirs in zip(astuple(gpu.run(*call)), astuple(cpu.run(*call)), strict=True):
            assert np.abs(ours.astype(float) - theirs).mean() < 1e-4


def test_half_precision_reproduces_the_known_frames_and_old_settings_are_let_go(pretend_gpu, bundle, frames):
    with CudaBackend(pretend_gpu.engine(), bundle, "float16", "fixed") as gpu:
        assert 0 < reproduce_known_frames(bundle, gpu).mwur < 0.01
        for speed in range(1500, 1509):
            gpu.run(
                plan_of(bundle.manifest.front_end, frames[0], sound_speed_m_s=speed), frames[0].samples, 0
            )
        assert len(pretend_gpu.graphs) == 8
