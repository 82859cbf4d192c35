import subprocess
import sys
from dataclasses import astuple, replace

import numpy as np
import pytest

from sonoedge.calibration.calibrate import calibrate
from sonoedge.edge import Reconstructor, backends
from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.backends import open_backend
from sonoedge.edge.backends.cpu import backend as cpu
from sonoedge.edge.bundle import Bundle
from sonoedge.edge.errors import CheckFailed, InputError
from sonoedge.edge.front_ends.plan import plan_front_end
from sonoedge.edge.parity import Outcome, reproduce_known_frames
from sonoedge.simulation.scenes import simulate_like


def run(bundle, frame, frame_ids=(0,), **options):
    plan = plan_front_end(bundle.manifest.front_end, frame.acquisition, frame.samples.shape, False)
    with open_backend(bundle, "cpu", **options) as backend:
        return [backend.run(plan, frame.samples, frame_id) for frame_id in frame_ids]


def same(first, second):
    return all(map(np.array_equal, astuple(first), astuple(second)))


def changed(bundle, **fields):
    return Bundle(bundle.path, bundle.manifest.model_copy(update=fields))


def test_results_do_not_depend_on_threads_or_on_earlier_frames(bundle, frames):
    (one,), (_, three) = run(bundle, frames[1], threads=1), run(bundle, frames[1], (7, 8), threads=3)
    assert same(one, three)


def test_fresh_masks_follow_from_the_frame_id(bundle, frames):
    first, second, again, fixed = run(bundle, frames[1], (7, 8, 7, None), masks="fresh")
    assert same(first, again) and not same(first, second) and same(fixed, *run(bundle, frames[1]))
    assert Outcome.of(first).mwur == pytest.approx(Outcome.of(fixed).mwur, rel=0.03)


def test_a_cpu_without_blocked_kernels_gives_the_same(bundle, frames, monkeypatch):
    (blocked,) = run(bundle, frames[1], precision="float32")
    monkeypatch.setattr(cpu, "channel_block", lambda: None)
    (plain,) = run(bundle, frames[1], precision="float32")
    assert np.abs(plain.image - blocked.image).max() < 1e-5
    with open_backend(bundle, "cpu") as lowest:
        reproduce_known_frames(bundle, lowest)


@pytest.mark.skipif(not cpu.has_int8_dot_product(), reason="this CPU has no INT8")
def test_int8_is_the_default_only_where_it_was_checked_and_the_cpu_has_it(bundle, frames, monkeypatch):
    (low,), (exact,) = run(bundle, frames[2]), run(bundle, frames[2], precision="float32")
    assert 1e-5 < np.abs(low.image - exact.image).mean() < 0.003
    assert Outcome.of(low).mwur == pytest.approx(Outcome.of(exact).mwur, rel=0.02)
    assert same(exact, *run(changed(bundle, parity={}), frames[2]))
    monkeypatch.setattr(cpu, "has_int8_dot_product", lambda: False)
    assert same(exact, *run(bundle, frames[2]))
    with pytest.raises(InputError, match="no instructions for int8"):
        open_backend(bundle, "cpu", precision="int8")


@pytest.mark.skipif(not cpu.has_int8_dot_product(), reason="this CPU has no INT8")
def test_a_calibration_made_in_float32_serves_in_int8(bundle, frames, tmp_path):
    scenes = [simulate_like(frames[0].acquisition, (400, 32), seed) for seed in range(40)]
    with Reconstructor(bundle, backend="cpu", precision="float32") as exact:
        recorded = [
            RecordedFrame(each, str(i), target=exact.reconstruct(each).das) for i, each in enumerate(scenes)
        ]
        calibration = calibrate(exact, recorded, tolerance=0.05)
    # This network is untrained, so only a tolerance that `calibrate` would refuse lets its frames be trusted.
    lenient = {name: own.model_copy(update={"tolerance": 1.0}) for name, own in calibration.sources.items()}
    calibrated = bundle.save_calibration(
        calibration.model_copy(update={"sources": lenient}), tmp_path / "calibrated"
    )
    results = {}
    for precision in ("float32", "int8"):
        with Reconstructor(calibrated, backend="cpu", precision=precision) as served:
            results[precision] = [served.reconstruct(each) for each in scenes]
    assert sum(result.verdict == "trusted" for result in results["int8"]) >= 29
    for high, low in zip(*results.values(), strict=True):
        assert low.mwur != high.mwur and low.verdict == high.verdict
        assert low.error_bound == pytest.approx(high.error_bound, rel=0.02)


@pytest.mark.parametrize(
    ("field", "fault", "named"),
    [
        ("spread", lambda values: values * 1.03, "MWUR"),
        ("image", lambda values: values + 0.004, "the image"),
        ("image", lambda values: values * np.nan, "the image"),
        ("probability", lambda values: 1 - values, "the probability"),
        ("das", np.fliplr, "DAS"),
    ],
)
def test_known_frames_catch_a_wrong_backend(bundle, field, fault, named):
    with open_backend(bundle, "cpu", precision="float32") as backend:
        assert reproduce_known_frames(bundle, backend).mwur < 1e-4
        honest = backend.run
        backend.run = lambda *call: replace(
            outputs := honest(*call), **{field: fault(getattr(outputs, field))}
        )
        with pytest.raises(CheckFailed, match=named):
            reproduce_known_frames(bundle, backend)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {"name": "tpu"}, "no backend 'tpu'"),
        ({}, {"masks": "new"}, "fixed or fresh"),
        ({}, {"threads": -1}, "threads"),
        ({"keeps_seed": True}, {"masks": "fresh"}, "must stay fixed"),
        ({"parity": {}}, {"precision": "int8"}, "--precision int8"),
    ],
)
def test_bad_choices_are_named(bundle, fields, options, message):
    with pytest.raises(InputError, match=message):
        open_backend(changed(bundle, **fields), **options)


def test_a_gpu_that_does_not_open_is_never_replaced_by_the_cpu(bundle, monkeypatch):
    monkeypatch.setattr(backends, "gpu_present", lambda: True)
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(InputError, match=r"PyCUDA.*--backend cpu"):
        open_backend(bundle)


def test_the_device_needs_no_pytorch(bundle):
    code = (
        "import sys; from sonoedge.edge import Reconstructor; import sonoedge.edge.backends.cuda;"
        f"Reconstructor({str(bundle.path)!r}, backend='cpu'); "
        "assert not {'torch', 'onnx_ir', 'onnxscript'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
