import numpy as np
import pymust
import pytest
import scipy.signal

from sonoedge.edge import Acquisition, Frame
from sonoedge.edge.front_ends.reference import compound_power
from sonoedge.simulation.acoustics import Physics, Scatterers, echoes

ACQUISITION = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=0.25e-3)
ELEMENTS = 96


def point(x_m, z_m):
    return Scatterers(np.array([x_m]), np.array([z_m]), np.ones(1))


def simus(x_m, z_m, angle_rad):
    """PyMUST's RF of one point, and our settings for it."""
    param = pymust.utils.Param()
    param.fc, param.fs, param.pitch, param.width = 5e6, 20e6, 0.25e-3, 0.225e-3
    param.Nelements, param.bandwidth, param.radius, param.c = ELEMENTS, 75, np.inf, 1540
    delays_s = pymust.txdelay(param, angle_rad)
    rf, _ = pymust.simus(np.array([[x_m]]), np.array([[z_m]]), np.ones((1, 1)), delays_s, param)
    settings = {"angle_rad": angle_rad, "start_time_s": -float(delays_s.mean())}
    return np.ascontiguousarray(rf / np.abs(rf).max(), np.float32), ACQUISITION.model_copy(update=settings)


def width_at_half(profile):
    return (profile > profile.max() / 2).sum()


@pytest.mark.parametrize(
    ("x_m", "z_m", "angle_rad"), [(0, 15e-3, 0), (4e-3, 25e-3, 0.15), (-3e-3, 10e-3, -0.1)]
)
def test_point_response_matches_simus(x_m, z_m, angle_rad):
    theirs, acquisition = simus(x_m, z_m, angle_rad)
    ours = echoes(point(x_m, z_m), acquisition, theirs.shape, Physics(5e6, bandwidth=0.62), [angle_rad])[0]

    envelopes = [np.abs(scipy.signal.hilbert(rf, axis=0)) for rf in (ours, theirs)]
    heard = envelopes[1].max(axis=0) > 0.25 * envelopes[1].max()
    arrivals = [np.argmax(envelope, axis=0)[heard] for envelope in envelopes]
    assert np.abs(arrivals[0] - arrivals[1]).max() <= 1
    levels = [envelope.max(axis=0) / envelope.max() for envelope in envelopes]
    assert np.abs(levels[0] - levels[1]).max() < 0.1

    depth_m = (z_m - 1e-3, z_m + 1e-3)
    spots = [np.sqrt(compound_power([Frame(rf, acquisition)], depth_m, (201, 1001))) for rf in (ours, theirs)]
    peaks = [np.unravel_index(spot.argmax(), spot.shape) for spot in spots]
    assert np.abs(np.subtract(*peaks)).max() <= 2  # 20 um in depth, 48 um across
    for cut in (np.s_[:, peaks[1][1]], np.s_[peaks[1][0], :]):
        assert width_at_half(spots[0][cut]) == pytest.approx(width_at_half(spots[1][cut]), rel=0.12)


def test_bandwidth_and_attenuation_are_as_stated():
    def spectrum_db(attenuation):
        physics = Physics(5e6, bandwidth=0.6, attenuation_db_cm_mhz=attenuation)
        rf = echoes(point(0.125e-3, 20e-3), ACQUISITION, (1000, ELEMENTS), physics, [0])[0]
        return 20 * np.log10(np.abs(np.fft.rfft(rf[:, ELEMENTS // 2])))

    frequency_mhz, lossless = np.fft.rfftfreq(1000, 1 / 20), spectrum_db(0)
    band = frequency_mhz[lossless > lossless.max() - 6]
    assert (band[0], band[-1]) == pytest.approx((3.5, 6.5), abs=0.1)
    loss_db = np.interp([4, 5, 6], frequency_mhz, lossless - spectrum_db(0.5))
    assert loss_db == pytest.approx(0.5 * 4 * np.array([4, 5, 6]), abs=0.4)
