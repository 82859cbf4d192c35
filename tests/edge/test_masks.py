import hashlib

import numpy as np
import pytest

from sonoedge.edge.masks import Dropout, draw_masks

DROPOUTS = [Dropout(layer="a", rate=0.5, shape=(8, 64, 32)), Dropout(layer="b", rate=0.1, shape=(8, 64, 32))]


def documented_mask(seed, frame_id, dropout, one_pass, rate, count):
    """docs/bundles.md, in Python's own integers."""

    def mix(s):
        s = (s + 0x9E3779B97F4A7C15) % 2**64
        s = (s ^ s >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        s = (s ^ s >> 27) * 0x94D049BB133111EB % 2**64
        return s ^ s >> 31

    state = mix(seed) if frame_id is None else mix(mix(mix(seed)) ^ frame_id % 2**64)
    high, low = divmod(mix(mix(state ^ dropout) ^ one_pass), 2**32)
    for position in range(count):
        x = (position * 0x9E3779B1 + low) % 2**32
        x = (x ^ x >> 16) * 0x21F0AAAD % 2**32 ^ high
        yield (x ^ x >> 15) * 0x735A2D97 % 2**32 >= int(rate * 2**32)


@pytest.mark.parametrize(("seed", "frame_id"), [(0, None), (2**64 - 1, 0), (7, -3), (7, 2**62)])
def test_masks_follow_the_documented_hash(seed, frame_id):
    drawn = draw_masks(DROPOUTS, 3, seed, frame_id)["mask_1"][2].ravel()
    assert drawn.tolist() == list(documented_mask(seed, frame_id, 1, 2, 0.1, drawn.size))


def test_masks_never_change_between_versions():
    drawn = b"".join(mask.tobytes() for mask in draw_masks(DROPOUTS, 2, 0).values())
    assert hashlib.sha256(drawn).hexdigest()[:16] == "37e9a5b86fb345fd"


def test_masks_keep_their_share_and_are_independent():
    sets = [draw_masks(DROPOUTS, 6, seed, frame) for seed, frame in [(0, None), (1, None), (0, 0), (0, 1)]]
    assert sets[0]["mask_0"].mean() == pytest.approx(0.5, abs=0.005)
    assert sets[0]["mask_1"].mean() == pytest.approx(0.9, abs=0.005)
    rows = [one.ravel() for masks in sets for mask in masks.values() for one in mask]
    rows += [np.roll(rows[0], shift) for shift in (1, 2, 3, 31, 32, 33, 64 * 32)]
    correlations = np.corrcoef(rows)[np.triu_indices(len(rows), 1)]
    sigma = len(rows[0]) ** -0.5
    assert np.abs(correlations).max() < 4.5 * sigma
    assert correlations.std() == pytest.approx(sigma, rel=0.1)
