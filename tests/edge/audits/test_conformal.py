"""The fitting, on made-up errors whose law is known."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from sonoedge.edge.audits.conformal import Observation, _rising_line, default_tolerance, fit_source


def observations(rng, recordings, frames_each=1, pixels=20):
    made = []
    for clip in range(recordings):
        mwur, luck = rng.uniform(0.002, 0.01), rng.normal(0, 0.2)
        for _ in range(frames_each):
            spread = rng.exponential(0.01, pixels)
            error = np.abs(rng.normal(0, 0.02 + 2 * spread))
            mae = 8 * mwur * np.exp(luck + rng.normal(0, 0.02))
            made.append(
                Observation(clip, {"mwur": mwur, "uq_mean": 1.5 * mwur}, mae, 0.06, 0.1, error, spread)
            )
    return made


@pytest.mark.parametrize("frames_each", [1, 8])
def test_the_bound_covers_new_recordings_even_from_the_fewest_allowed(frames_each):
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        error = fit_source(observations(rng, 29, frames_each, pixels=2), 0.06).error
        covered += [new.mae <= error.bound(new.conditions) for new in observations(rng, 30, pixels=1)]
    assert 0.94 < np.mean(covered) < 0.975


def test_confidence_is_a_probability_and_intervals_beat_a_constant():
    rng = np.random.default_rng(1)
    seen, new = observations(rng, 2000), observations(rng, 6000)
    calibration = fit_source(seen, default_tolerance(seen))
    assert calibration.tolerance == 0.06
    confidence = np.array([calibration.error.chance_within(each.conditions, 0.06) for each in new])
    within = np.array([each.mae <= 0.06 for each in new])
    for low in (0, 0.25, 0.5, 0.75):
        group = (confidence >= low) & (confidence <= low + 0.25)
        assert within[group].mean() == pytest.approx(confidence[group].mean(), abs=0.05)
    bounds = np.array([calibration.error.bound(each.conditions) for each in new])
    assert np.array_equal(bounds <= 0.06, confidence >= 0.95)

    errors, spreads = np.hstack([[each.pixel_error, each.pixel_spread] for each in new])
    half_width = calibration.interval_offset + calibration.interval_slope * spreads
    assert np.mean(errors <= half_width) == pytest.approx(0.9, abs=0.01)
    assert half_width.mean() < np.quantile(errors, 0.9)


def test_the_rule_is_ridge_regression_with_no_negative_slope():
    rng = np.random.default_rng(2)
    features, weights = rng.normal(size=(40, 2)), rng.uniform(0.1, 1, 40)
    for truth in ([0.5, 0.2], [0.7, -0.4]):
        values = features @ truth - 3 + rng.normal(0, 0.1, 40)
        wanted = Ridge(1e-3, positive=True, tol=1e-9).fit(features, values, sample_weight=weights)
        intercept, slopes = _rising_line(features, values, weights)
        assert [intercept, *slopes] == pytest.approx([wanted.intercept_, *wanted.coef_], abs=1e-4)
