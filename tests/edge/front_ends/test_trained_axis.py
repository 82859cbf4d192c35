import numpy as np
import pytest
import scipy.interpolate
import scipy.signal

from sonoedge.edge import Acquisition
from sonoedge.edge.errors import FrameRejected
from sonoedge.edge.front_ends.plan import plan_front_end
from sonoedge.edge.front_ends.spec import FrontEndSpec, TrainedAcquisition
from sonoedge.simulation.acoustics import Physics, Scatterers, echoes

TRAINED = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=0.3e-3, start_time_s=4e-6)


def record(samples=400, elements=32, **settings):
    acquisition = TRAINED.model_copy(update=settings)
    rng = np.random.default_rng(0)
    points = Scatterers(rng.uniform(-5e-3, 5e-3, 50), rng.uniform(5e-3, 15e-3, 50), rng.normal(size=50))
    rf = echoes(points, acquisition, (samples, elements), Physics(5e6, bandwidth=0.5), [0])[0]
    return rf / np.abs(rf).max(), acquisition


def network_input(kind, rf, acquisition):
    spec = FrontEndSpec(
        kind=kind, trained_on=TrainedAcquisition(acquisition=TRAINED, samples=400, elements=32)
    )
    return plan_front_end(spec, acquisition, rf.shape, False).run(rf).network_input


def test_rf_passes_samples_unchanged_and_crops_a_longer_record():
    longer = np.random.default_rng(0).integers(0, 4096, (500, 32)).astype(np.uint16)
    earlier = TRAINED.model_copy(update={"start_time_s": 3e-6})
    assert np.array_equal(network_input("rf", longer, earlier)[0], longer[20:420])


def test_iq_is_the_mixed_down_analytic_signal():
    rf, acquisition = record()
    baseband = scipy.signal.hilbert(rf, axis=0) * np.exp(-2j * np.pi * np.arange(400) / 4)[:, None]
    wanted = scipy.interpolate.CubicSpline(np.arange(400), baseband)(np.linspace(0, 399, 256)) / 2
    real, imag = network_input("iq", rf, acquisition)
    assert np.linalg.norm(real + 1j * imag - wanted) < 0.05 * np.linalg.norm(wanted)


@pytest.mark.parametrize("kind", ["iq", "rf"])
def test_another_clock_is_resampled_to_the_trained_one(kind):
    wanted = network_input(kind, *record())
    got = network_input(kind, *record(900, sampling_frequency_hz=31.25e6, start_time_s=0.0))
    got, wanted = (values / np.linalg.norm(values) for values in (got, wanted))
    assert np.linalg.norm(got - wanted) < 0.05


@pytest.mark.parametrize("kind", ["iq", "rf"])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"pitch_m": 0.2e-3}, "pitch_m"),
        ({"center_frequency_hz": 6e6}, "center_frequency_hz"),
        ({"angle_rad": 0.1}, "angle_rad"),
        ({"start_time_s": 8e-6}, "start_time_s"),
        ({"depth_m": (5e-3, 9e-3)}, "depth_m"),
        ({"elements": 64}, "elements"),
        ({"samples": 300}, "300 samples"),
    ],
)
def test_another_probe_is_rejected_by_name(kind, change, named):
    with pytest.raises(FrameRejected, match=named):
        network_input(kind, *record(**change))
