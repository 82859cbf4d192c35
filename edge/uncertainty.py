"""The scores that sum up how much the T passes disagree."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

MASK_THRESHOLD = 0.5
FOREGROUND_WEIGHT = 1.5
BACKGROUND_WEIGHT = 0.5


class Scores(NamedTuple):
    mwur: float
    uq_mean: float
    uq_max: float
    mask_uncertainty: float


def weighted_uncertainty(
    spread: Float[np.ndarray, "depth width"], conservative_mask: Shaped[np.ndarray, "depth width"]
) -> Float[np.ndarray, "depth width"]:
    """WUR: the spread, weighted up wherever any pass saw foreground and down elsewhere."""
    extra = np.float32(FOREGROUND_WEIGHT - BACKGROUND_WEIGHT) * conservative_mask.astype(bool, copy=False)
    return spread * (extra + np.float32(BACKGROUND_WEIGHT))


def entropy(probability: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """In bits; 0 where the probability is 0 or 1."""
    tiny = np.finfo(np.float32).tiny
    inside, outside = (p * np.log2(np.maximum(p, tiny)) for p in (probability, 1 - probability))
    return -(inside + outside)


def _middle(values: np.ndarray) -> tuple[float, float]:
    """The two values whose mean is the median. It reorders `values`.

    `numpy.median` partitions at several places at once, which is not vectorised and several times slower.
    """
    flat, upper = values.ravel(), values.size // 2
    flat.partition(upper)
    return float(flat[: (values.size + 1) // 2].max()), float(flat[upper])


def scores(
    probability: Float[np.ndarray, "depth width"],
    spread: Float[np.ndarray, "depth width"],
    conservative_mask: Shaped[np.ndarray, "depth width"],
) -> Scores:
    wur = weighted_uncertainty(spread, conservative_mask)
    uq_mean, uq_max = float(wur.mean()), float(wur.max())
    # Entropy rises with the distance from certainty, so only the middle pixels need their logarithms.
    doubt = np.array(_middle(np.minimum(probability, 1 - probability)))
    return Scores(sum(_middle(wur)) / 2, uq_mean, uq_max, float(entropy(doubt).sum()) / 2)
