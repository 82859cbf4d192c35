from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from sonoedge.edge.acquisition import Acquisition
from sonoedge.edge.front_ends.levels import condition, white_power
from sonoedge.edge.front_ends.reference import compound_power
from sonoedge.simulation.scenes import simulate_like
from sonoedge.training.studies.sure.autoencoder import train_autoencoder
from sonoedge.training.studies.sure.sampling_operators import ElementSampling, FourierSampling
from sonoedge.training.undersampling import Undersampled, full_image, undersample

ACQUISITION = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=0.3e-3)


def noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


def elements(count, *shape):
    share = noise(count, *shape, seed=1).abs()
    return ElementSampling(noise(count, *shape) + 1, share / share.sum(0))


def network(image):
    return image.roll(1, 1) * image.abs().clamp(max=1)


@pytest.fixture(params=["Fourier", "elements"])
def operator(request):
    return FourierSampling(noise(2, 3)) if request.param == "Fourier" else elements(6, 2, 3)


def mean_over_masks(operator, quantity):
    density, mean = operator.density(2), 0
    for mask in np.reshape(list(product((False, True), repeat=6)), (-1, *density.shape)):
        chance = np.prod(np.where(mask, density, 1 - density))
        mean += chance * np.asarray(quantity(Undersampled(operator, density, mask)))
    return mean


def test_compensation_variance_and_risk_are_unbiased(operator):
    truth, rng = full_image(operator).numpy(), np.random.default_rng(0)

    def assert_same_mean(first, second):
        np.testing.assert_allclose(
            mean_over_masks(operator, first), mean_over_masks(operator, second), rtol=1e-4
        )

    assert_same_mean(lambda each: each.compensated, lambda _: truth)
    assert_same_mean(lambda each: each.variance, lambda each: abs(each.compensated.numpy() - truth) ** 2)
    assert_same_mean(
        lambda each: each.leave_out(network, rng).per_pixel,
        lambda each: abs(each.recover(network) - truth) ** 2,
    )


def test_drawn_residuals_have_the_estimated_variance(operator):
    rng = np.random.default_rng(1)
    measured = undersample(operator, 2, rng)
    power = np.mean([abs(measured.draw_residual(rng)) ** 2 for _ in range(1000)], axis=0)
    assert measured.variance.all()
    np.testing.assert_allclose(power, measured.variance, rtol=0.15)


def test_fourier_consistency_puts_the_measured_samples_back():
    image, guess = noise(16, 8), noise(16, 8, seed=1)
    measured = undersample(FourierSampling(image), 4, np.random.default_rng(0))
    expected = np.where(measured.mask, np.fft.fft2(image.numpy()), np.fft.fft2(guess.numpy()))
    np.testing.assert_allclose(np.fft.fft2(measured.recover(lambda _: guess)), expected, atol=1e-4)


def test_element_consistency_puts_the_measured_samples_back():
    operator, guess = elements(12, 4, 4), noise(4, 4, seed=2)
    measured = undersample(operator, 2, np.random.default_rng(0))
    expected = np.where(measured.mask[:, None, None], operator.echoes, operator.share * guess).sum(axis=0)
    np.testing.assert_allclose(measured.recover(lambda _: guess), expected, atol=1e-5)


@pytest.mark.parametrize("rate", [1, 2, 4, 8])
def test_fourier_density_keeps_one_in_rate_and_favours_low_frequencies(rate):
    density = FourierSampling(noise(64, 32)).density(rate)
    assert density.mean() == pytest.approx(1 / rate)
    assert density[0, 0] == 1 and density[32, 16] == density.min() > 0


@pytest.mark.parametrize("estimator", ["white_sure", "coloured_sure", "leave_out"])
def test_no_estimate_reads_a_dropped_element(estimator):
    measured = undersample(elements(12, 4, 4), 2, np.random.default_rng(0))
    echoes = measured.operator.echoes.clone()
    echoes[~measured.mask] = np.nan
    blind = replace(measured, operator=replace(measured.operator, echoes=echoes))
    totals = [getattr(each, estimator)(network, np.random.default_rng(0)).total for each in (measured, blind)]
    assert totals[0] == totals[1]


@pytest.mark.parametrize("kept", [1, 5, 12])
def test_count_correction_gives_the_error_of_this_mask_for_equal_incoherent_echoes(kept):
    operator = ElementSampling(torch.eye(12, dtype=torch.complex64)[:, None], torch.full((12, 1, 12), 1 / 12))
    measured = Undersampled(operator, operator.density(4), np.arange(12) < kept)
    risk = measured.leave_out(torch.zeros_like, np.random.default_rng(0))
    assert risk.total * measured.count_correction == pytest.approx(12 - kept, abs=1e-4)


def test_the_elements_add_up_to_the_products_own_image_and_share_as_its_window():
    frame = simulate_like(ACQUISITION, (400, 32), seed=0)
    operator = ElementSampling.of(frame)
    conditioned = replace(frame, samples=condition(frame.samples))
    power = compound_power([conditioned], ACQUISITION.recorded_depth_m(400), (256, 128))
    np.testing.assert_allclose(full_image(operator).abs() ** 2, power / white_power(power), atol=1e-5)
    np.testing.assert_allclose(operator.share.sum(0), 1, rtol=1e-5)
    inner = np.s_[:, 40:200]
    assert np.mean(((operator.share[inner] > 1e-6) == (operator.echoes[inner] != 0)).numpy()) > 0.999

    region = np.s_[64:128, 16:80]
    np.testing.assert_allclose(
        full_image(ElementSampling.of(frame, region)), full_image(operator)[region], atol=1e-4
    )


def test_the_autoencoder_learns_what_zero_filling_misses():
    # A real image's spectrum is symmetric, so a kept coefficient tells its missing twin.
    patches = [FourierSampling(noise(16, 16, seed=seed).real) for seed in range(64)]
    trained = train_autoencoder(patches, rate=2, steps=250)
    truth = noise(32, 48, seed=99).real
    measured = undersample(FourierSampling(truth), 2, np.random.default_rng(0))
    recovered = measured.recover(trained.guess)
    assert (
        np.sum(abs(recovered - truth.numpy()) ** 2)
        < 0.85 * (measured.zero_filled - truth).abs().square().sum()
    )
    np.testing.assert_array_equal(recovered, measured.recover(trained.guess))
