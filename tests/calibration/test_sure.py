import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import scipy.ndimage

from sonoedge.calibration.sure import leave_out_risk, sure
from sonoedge.edge.errors import InputError

SIGMA = 0.3
TRUTH = np.sin(np.linspace(0, 6, 16))[:, None] * np.cos(np.linspace(0, 9, 16))


def blur(image):
    return scipy.ndimage.gaussian_filter(image, 1.0, mode="wrap")


BLUR_MATRIX = np.stack([blur(pixel).ravel() for pixel in np.eye(256).reshape(-1, 16, 16)], axis=1)


def known_risk(truth, covariance):
    """The blur's squared bias plus its variance, in each pixel."""
    return np.abs(blur(truth) - truth) ** 2 + np.diag(BLUR_MATRIX @ covariance @ BLUR_MATRIX.T).reshape(
        16, 16
    )


def standard_errors(values, expected):
    values = np.asarray(values)
    return (values.mean(axis=0) - expected) / values.std(axis=0) * np.sqrt(len(values))


def white(rng):
    return SIGMA * rng.standard_normal(TRUTH.shape)


def risks(denoise, truth, noise, variance, **options):
    rng = np.random.default_rng(0)
    return [sure(denoise, truth + noise(rng), variance, probes=1, seed=rng, **options) for _ in range(1000)]


def test_unbiased_on_a_gaussian_denoiser_and_only_with_the_factor_two():
    expected, found = known_risk(TRUTH, SIGMA**2 * np.eye(256)), risks(blur, TRUTH, white, SIGMA**2)
    assert np.mean([risk.total for risk in found]) == pytest.approx(expected.sum(), rel=0.06)
    assert np.abs(standard_errors([risk.per_pixel for risk in found], expected)).max() < 4.5

    as_printed = [(risk.distance - risk.variance + risk.covariance).sum() for risk in found]
    assert standard_errors(as_printed, expected.sum()) < -30
    assert expected.sum() - np.mean(as_printed) == pytest.approx(SIGMA**2 * np.trace(BLUR_MATRIX), rel=0.06)


def test_soft_threshold_gives_the_closed_form_of_donoho_and_johnstone():
    noisy = TRUTH + white(np.random.default_rng(1))
    risk = sure(lambda image: image - image.clip(-0.4, 0.4), noisy, SIGMA**2)
    expected = SIGMA**2 - 2 * SIGMA**2 * (np.abs(noisy) <= 0.4) + np.minimum(np.abs(noisy), 0.4) ** 2
    clear_of_the_kink = np.abs(np.abs(noisy) - 0.4) > 0.01
    np.testing.assert_allclose(risk.per_pixel[clear_of_the_kink], expected[clear_of_the_kink], atol=1e-9)


def test_unbiased_for_complex_noise_of_uneven_variance():
    variance, truth = np.linspace(0.01, 0.2, 256).reshape(16, 16), TRUTH * np.exp(0.7j)

    def noise(rng):
        return np.sqrt(variance / 2) * (rng.standard_normal((16, 16)) + 1j * rng.standard_normal((16, 16)))

    # Keeping the real part is not complex-linear, so real probes alone would count it twice.
    found = risks(lambda image: blur(image.real) + 0j, truth, noise, variance)
    expected = known_risk(truth.real, np.diag(variance.ravel() / 2)) + truth.imag**2
    assert abs(standard_errors([risk.total for risk in found], expected.sum())) < 4
    assert np.abs(standard_errors([risk.per_pixel for risk in found], expected)).max() < 4.5


def test_correlated_noise_needs_probes_with_its_covariance():
    def noise(rng):
        return blur(white(rng))

    covariance = SIGMA**2 * BLUR_MATRIX @ BLUR_MATRIX.T
    expected = known_risk(TRUTH, covariance).sum()
    coloured = risks(blur, TRUTH, noise, covariance[0, 0], draw_noise=noise)
    plain = risks(blur, TRUTH, noise, covariance[0, 0])
    assert abs(standard_errors([risk.total for risk in coloured], expected)) < 4
    assert standard_errors([risk.total for risk in plain], expected) < -30


def test_integer_images_and_denoisers_that_work_in_place():
    def halve(image):
        image *= 0.5
        return image

    noisy = np.arange(12, dtype=np.uint8).reshape(3, 4)
    np.testing.assert_allclose(sure(halve, noisy, 4).per_pixel, noisy**2 / 4, atol=1e-3)


def sample_images(count):
    rng = np.random.default_rng(2)
    return 1 + rng.standard_normal((count, 3)) + 1j * rng.standard_normal((count, 3))


def risk_of(recover, images, mask, density, **options):
    def weighted_image(weights):
        assert not weights[~mask].any()
        return weights @ images

    variance = (mask * (1 - density) / density**2) @ np.abs(images) ** 2
    return leave_out_risk(recover, weighted_image, mask, density, variance, **options)


def test_leaving_out_is_exactly_unbiased_over_all_masks_for_a_nonlinear_recovery():
    images, density = sample_images(7), np.array([0.1, 0.2, 0.3, 0.5, 0.5, 0.9, 1.0])

    def recover(mask):
        total = (mask / density) @ images
        return np.roll(total, 1) * (np.abs(total) > 3) + np.tanh(total.real) * mask.sum()

    estimated = true = 0
    for mask in map(np.array, product((False, True), repeat=7)):
        chance = np.prod(np.where(mask, density, 1 - density))
        estimated += chance * risk_of(recover, images, mask, density).per_pixel
        true += chance * np.abs(recover(mask) - images.sum(axis=0)) ** 2
    np.testing.assert_allclose(estimated, true, rtol=1e-10)


def test_groups_agree_on_average_with_leaving_out_one_at_a_time():
    images, mask = sample_images(22), np.arange(22) % 2 == 0

    def total(**options):
        return risk_of(lambda kept: kept @ images, images, mask, 0.5, **options).total

    assert abs(standard_errors([total(groups=3, seed=seed) for seed in range(500)], total())) < 4


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sure(lambda image: image[None], TRUTH, 1), r"denoised image has shape \(1, 16, 16\)"),
        (lambda: sure(lambda image: image * np.nan, TRUTH, 1), "denoised image holds NaN"),
        (lambda: sure(blur, TRUTH, -1), "cannot be negative"),
        (lambda: sure(blur, TRUTH, np.ones(16)), "variance has shape"),
        (lambda: sure(blur, TRUTH, 1, probes=0), "at least one probe"),
        (lambda: leave_out_risk(blur, blur, TRUTH > 0, 0, 1), "density must be above 0"),
        (lambda: leave_out_risk(blur, blur, TRUTH > 0, 0.5, 1, groups=1), "at least two groups"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_needs_no_pytorch():
    code = "import sys, sonoedge.calibration.sure; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
