import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import skimage.metrics

from sonoedge.calibration import metrics


def speckle_image(rng, sigma_pixels):
    field = scipy.ndimage.gaussian_filter(rng.normal(size=(2, 400, 400)), (0, *sigma_pixels))
    return 0.6 + np.log10(np.hypot(*field) / field.std()) / 3


def test_gcnr_of_two_gaussians():
    mask = np.zeros((400, 400), bool)
    mask[50:350, 50:350] = True
    image = np.random.default_rng(0).normal(0.6 - 0.15 * mask, 0.075)
    assert metrics.gcnr(image, mask) == pytest.approx(1 - 2 * scipy.stats.norm.cdf(-1), abs=0.015)


def test_speckle_of_a_known_field_and_of_its_smoothed_copy():
    image, region = speckle_image(np.random.default_rng(0), (0.8, 1.3)), np.ones((400, 400), bool)
    snr, *fwhm = metrics.speckle(image, region, 60)
    assert snr == pytest.approx(1.91, rel=0.07)
    assert fwhm == pytest.approx(2.355 * np.array([0.8, 1.3]), rel=0.13)
    assert metrics.speckle(scipy.ndimage.gaussian_filter(image, 1.5), region, 60).snr > 3


def test_flat_image_lies_0_070_from_speckle():
    image = speckle_image(np.random.default_rng(0), (1, 1))
    assert metrics.mae(metrics.flat_image(image), image) == pytest.approx(0.070, abs=0.002)


def test_psnr_dice_and_correlations():
    first, second = np.random.default_rng(0).random((2, 30, 30))
    assert metrics.psnr_db(first, second) == pytest.approx(
        skimage.metrics.peak_signal_noise_ratio(first, second)
    )
    assert metrics.dice(np.array([1, 1, 1, 0]), np.array([0, 1, 1, 1])) == pytest.approx(2 / 3)
    assert np.isnan(metrics.dice(np.zeros(4), np.zeros(4)))
    assert metrics.spearman(first[0], second[0]) == pytest.approx(
        scipy.stats.spearmanr(first[0], second[0])[0]
    )


def test_bootstrap_counts_recordings_not_frames():
    values = np.random.default_rng(0).normal(size=100)
    estimate = metrics.bootstrap_interval(np.mean, np.repeat(values, 25), clips=np.repeat(np.arange(100), 25))
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * scipy.stats.sem(values), rel=0.12)
