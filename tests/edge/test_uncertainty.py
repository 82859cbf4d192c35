import numpy as np
import pytest
import scipy.stats

from sonoedge.edge.uncertainty import entropy, scores


@pytest.mark.parametrize("shape", [(6, 4), (5, 3), (256, 128)])
def test_scores_follow_their_definitions(shape):
    rng = np.random.default_rng(0)
    probability, spread = rng.random((2, *shape), np.float32)
    probability[0, :2] = 0, 1
    mask = rng.random(shape) < 0.4
    wur = np.where(mask, 1.5 * spread, 0.5 * spread)
    bits = scipy.stats.entropy([probability, 1 - probability], base=2)
    assert entropy(probability) == pytest.approx(bits, abs=1e-6)
    wanted = (np.median(wur), wur.mean(), wur.max(), np.median(bits))
    assert scores(probability, spread, mask) == pytest.approx(wanted, rel=1e-5)
