from dataclasses import replace

import numpy as np
import pymust
import pytest
import scipy.signal

from sonoedge.edge import Acquisition, Frame
from sonoedge.edge.front_ends import features
from sonoedge.edge.front_ends.beamforming import Window
from sonoedge.edge.front_ends.plan import plan_front_end
from sonoedge.edge.front_ends.reference import compound_power, das_image
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.simulation.acoustics import Physics, Scatterers, echoes
from sonoedge.simulation.scenes import simulate_like

ACQUISITION = Acquisition(
    sampling_frequency_hz=20e6,
    center_frequency_hz=5e6,
    pitch_m=0.3e-3,
    start_time_s=2e-6,
    depth_m=(5e-3, 25e-3),
)


def changed(acquisition, **settings):
    return acquisition.model_copy(update=settings)


def network_input(frame):
    plan = plan_front_end(FrontEndSpec(kind="focused"), frame.acquisition, frame.samples.shape, False)
    return plan.run(frame.samples).network_input


@pytest.mark.parametrize("angle_rad", [0, 0.2])
def test_das_matches_pymust(angle_rad):
    frame = simulate_like(changed(ACQUISITION, angle_rad=angle_rad), (800, 64), seed=1)
    rf = frame.samples.astype(np.float32)
    param = pymust.utils.Param()
    param.fc, param.fs, param.pitch, param.width, param.c = 5e6, 20e6, 0.3e-3, 0.27e-3, 1540
    param.Nelements, param.radius, param.fnumber = 64, np.inf, 1.5
    delays_s = pymust.txdelay(param, angle_rad)
    param.t0 = np.array([2e-6 + delays_s.mean()])
    x_m, z_m = np.meshgrid(np.linspace(-9.45e-3, 9.45e-3, 48), np.linspace(5e-3, 25e-3, 128))
    iq = pymust.rf2iq(rf, param)
    theirs = np.abs(pymust.dasmtx(iq, x_m, z_m, delays_s, param) @ iq.ravel("F")).reshape(
        x_m.shape, order="F"
    )

    boxcar = Window(0, np.sin(np.arctan(1 / 3)), 1e-4)
    ours = np.sqrt(compound_power([replace(frame, samples=rf)], (5e-3, 25e-3), x_m.shape, boxcar))
    # PyMUST's wave bends round the array's end, and ours stays plane: compare where the wave is plane.
    lit = np.abs(x_m - z_m * np.tan(angle_rad)) < 9e-3
    ours, theirs = (image[lit] / image[lit].mean() for image in (ours, theirs))
    assert np.abs(ours - theirs).mean() < 0.03


def test_rf_band_pass_and_iq_give_one_picture():
    fine = changed(ACQUISITION, sampling_frequency_hz=40e6)
    rng = np.random.default_rng(0)
    points = Scatterers(rng.uniform(-1e-2, 1e-2, 8000), rng.uniform(1e-3, 3e-2, 8000), rng.normal(size=8000))
    rf = echoes(points, fine, (1500, 64), Physics(5e6, bandwidth=0.25), [0])[0]
    iq = scipy.signal.hilbert(rf, axis=0) * np.exp(-2j * np.pi * 4.8e6 * np.arange(1500) / 40e6)[:, None]
    wanted = das_image(Frame(rf, fine))[0]
    for frame in (
        Frame(rf[::2], changed(fine, sampling_frequency_hz=20e6)),
        Frame(rf[::6], changed(fine, sampling_frequency_hz=40e6 / 6)),
        Frame(iq[::8], changed(fine, sampling_frequency_hz=5e6, demodulation_frequency_hz=4.8e6)),
    ):
        assert np.abs(das_image(frame)[0] - wanted).mean() < 0.006


def test_a_point_between_the_rows_of_a_deep_image_is_not_lost():
    deep = changed(ACQUISITION, depth_m=(0.0, 0.204))
    levels = []
    for z_m in 0.02 + np.linspace(0, 0.8e-3, 5):
        rf = echoes(
            Scatterers(np.zeros(1), np.array([z_m]), np.ones(1)), deep, (5400, 33), Physics(5e6), [0]
        )[0]
        power = compound_power([Frame(rf, deep)], deep.depth_m, (256, 33))
        assert abs(power[:, 16].argmax() * 0.8e-3 - z_m) < 0.45e-3
        levels.append(10 * np.log10(power.max()))
    assert np.ptp(levels) < 5


def test_mirrored_channels_are_those_of_the_mirrored_scene():
    frame = simulate_like(changed(ACQUISITION, angle_rad=0.1), (800, 64), seed=2)
    mirrored = Frame(frame.samples[:, ::-1], changed(ACQUISITION, angle_rad=-0.1))
    difference = network_input(frame)[list(features.MIRRORED), :, ::-1] - network_input(mirrored)
    assert np.abs(difference).mean(axis=(1, 2)).max() < 1e-3


def test_blank_rows_do_not_disturb_the_removal_of_an_offset():
    frame = simulate_like(ACQUISITION, (800, 64), seed=3)
    signed, unsigned = frame.samples.copy(), (frame.samples.astype(int) + 32768).astype(np.uint16)
    for samples in (signed, unsigned):
        samples[:30] = samples[-200:] = 0
    first, second = (das_image(replace(frame, samples=samples))[0] for samples in (signed, unsigned))
    assert np.abs(first - second).mean() < 1e-4
