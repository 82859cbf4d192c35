import numpy as np
import pytest

from sonoedge.edge import Reconstructor, open_recording
from sonoedge.edge.front_ends.reference import compound, das_image

from .checks import refusal, save_mat

FIELD_II = ("field2_points_pybf.hdf5", "field2_points.uff", "field2_points_zea.hdf5")
POINTS_MM = np.array([10.35, 22.18, 34.00, 45.83])


@pytest.fixture(scope="module")
def reconstructor():
    with Reconstructor(backend="cpu") as reconstructor:
        yield reconstructor


def first(path, **settings):
    with open_recording(path, settings=settings) as recording:
        return next(iter(recording))


def point_depths_mm(image, z_m):
    """The brightest row on the axis, within 1 mm of each point; or the middle of several that are white."""
    z_mm = 1e3 * np.linspace(*z_m, len(image))
    axis = image[:, 62:66].max(axis=1)
    around = [np.where(np.abs(z_mm - true) < 1, axis, -1) for true in POINTS_MM]
    return np.array([z_mm[levels == levels.max()].mean() for levels in around])


@pytest.mark.parametrize("name", FIELD_II)
def test_field_ii_points_lie_at_their_depths(recordings, reconstructor, name):
    recorded = first(recordings / name)
    result = reconstructor.reconstruct(recorded.frame)
    for image in (result.das, result.image, compound(recorded.angles)):
        np.testing.assert_allclose(point_depths_mm(image, result.z_m), POINTS_MM, atol=0.3)


def test_the_three_field_ii_files_give_one_picture(recordings):
    pybf, *others = (compound(first(recordings / name, depth_m=(0.005, 0.04)).angles) for name in FIELD_II)
    for other in others:
        assert np.abs(other - pybf).mean() < 0.002


def test_the_sign_of_the_angles_is_checked_against_the_data(recordings, tmp_path):
    angles = first(recordings / FIELD_II[1]).angles
    header = {"fs": 2e7, "f0": 5.2083e6, "pitch": 0.23e-3, "t0": -3.6625e-6}
    variables = {"rf": np.dstack([frame.samples for frame in angles]), **header}
    for stored_deg in ([-12, 0, 12], [12, 0, -12]):
        read = first(save_mat(tmp_path / "a.mat", {**variables, "angles_deg": np.array(stored_deg)})).angles
        assert np.allclose([frame.acquisition.angle_rad for frame in read], np.radians([-12, 0, 12]))


def test_the_calf_has_its_bright_band(recordings):
    image, _, z_m = das_image(first(recordings / "calf_muscle_pybf.hdf5").frame)
    assert 0.020 < np.linspace(*z_m, 256)[image.mean(axis=1).argmax()] < 0.024


def test_the_disc_is_20_mm_wide_at_22_mm(recordings):
    with open_recording(recordings / "rotating_disc_must.mat") as recording:
        pictures = [das_image(recorded.frame) for recorded in recording]
    assert len(pictures) == 32
    mean, (_, x_m, z_m) = np.mean([image for image, _, _ in pictures], axis=0), pictures[0]
    bright = mean > np.percentile(mean, 99) - 0.2
    z = np.linspace(*z_m, 256)[bright.mean(axis=1) > 0.15]
    x = np.linspace(*x_m, 128)[bright.mean(axis=0) > 0.1]
    assert np.median(z) == pytest.approx(0.022, abs=0.0015)
    assert np.ptp(x) == pytest.approx(0.020, abs=0.003)


def test_the_ipasc_sample_is_refused_for_its_scattered_detectors(recordings):
    assert "IPASC's meta_data_device/detectors describes a matrix array" in refusal(
        recordings / "layout_only_ipasc.hdf5"
    )
