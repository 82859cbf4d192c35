"""The front ends for networks that take a beamformed picture."""

import numpy as np
import pymust
import pytest

from sonoedge.edge import Reconstructor
from sonoedge.edge.front_ends.plan import network_input, plan_front_end
from sonoedge.edge.front_ends.spec import FrontEndSpec


def test_das_is_the_picture_that_results_show(examples):
    with Reconstructor(backend="cpu") as reconstructor:
        shown = reconstructor.reconstruct(examples[0]).das
    np.testing.assert_allclose(network_input(examples[0], "das"), shown[None], atol=1e-3)


def test_the_complex_picture_has_that_envelope(examples):
    envelope = np.hypot(*network_input(examples[0], "das-iq"))
    (das,) = network_input(examples[0], "das")
    np.testing.assert_allclose((1 + 20 * np.log10(envelope + 1e-9) / 60).clip(0, 1), das, atol=1e-4)


@pytest.mark.parametrize(("depth", "agreement"), [(128, 0.95), (32, 0.85)], ids=["fine", "rows averaged"])
def test_the_complex_picture_is_that_of_pymust_without_its_carrier(examples, depth, agreement):
    frame, spec = examples[0], FrontEndSpec(kind="das-iq", image_shape=(depth, 32))
    acquisition, plan = frame.acquisition, plan_front_end(spec, frame.acquisition, frame.samples.shape, False)
    param = pymust.utils.Param()
    param.fs, param.fc = acquisition.sampling_frequency_hz, acquisition.center_frequency_hz
    param.pitch, param.c, param.Nelements, param.fnumber = acquisition.pitch_m, 1540, 32, 1.75
    x_m, z_m = np.meshgrid(np.linspace(*plan.x_m, 32), np.linspace(*plan.z_m, depth))
    iq = pymust.rf2iq(frame.samples.astype(float), param)
    theirs = (pymust.dasmtx(iq, x_m, z_m, np.zeros((1, 32)), param) @ iq.ravel("F")).reshape(
        z_m.shape, order="F"
    )
    theirs = theirs * np.exp(-4j * np.pi * z_m / acquisition.wavelength_m)
    real, imag = network_input(frame, spec)
    ours = real + 1j * imag
    assert np.vdot(theirs, ours).real / np.linalg.norm(theirs) / np.linalg.norm(ours) > agreement


def test_a_kind_takes_its_probe_from_the_frame(examples):
    np.testing.assert_array_equal(network_input(examples[0], "rf"), examples[0].samples[None])
    assert network_input(examples[0], "iq", image_shape=(40, 32)).shape == (2, 40, 32)
