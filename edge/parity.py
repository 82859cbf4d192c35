"""The limits between two ways of computing a frame, and the check of a backend on the known frames."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .backends.interface import Backend, NetworkOutputs
from .bundle import Bundle, Parity
from .errors import CheckFailed
from .front_ends.plan import plan_front_end
from .uncertainty import scores

MWUR_LIMIT = 0.02
IMAGE_MAE_LIMIT = 0.003
PROBABILITY_MAE_LIMIT = 0.01
# A frame that is mostly black has a MWUR near 0, which no ratio can be taken of.
_SMALLEST_MWUR = 1e-3


class Outcome(NamedTuple):
    image: Float[np.ndarray, "depth width"]
    probability: Float[np.ndarray, "depth width"]
    mwur: float

    @classmethod
    def of(cls, outputs: NetworkOutputs) -> "Outcome":
        mwur = scores(outputs.probability, outputs.spread, outputs.conservative_mask).mwur
        return cls(outputs.image, outputs.probability, mwur)


def _mae(values: np.ndarray, reference: np.ndarray) -> float:
    return float(np.nan_to_num(np.abs(values - reference), nan=1, posinf=1).mean())


def measure_parity(pairs: Iterable[tuple[Outcome, Outcome]]) -> Parity:
    """The worst frame's differences. Each pair is an outcome and its reference."""
    differences = [
        (
            np.nan_to_num(abs(got.mwur - wanted.mwur) / max(wanted.mwur, _SMALLEST_MWUR), nan=1),
            _mae(got.image, wanted.image),
            _mae(got.probability, wanted.probability),
        )
        for got, wanted in pairs
    ]
    mwur, image, probability = np.max(differences, axis=0).tolist()
    return Parity(frames=len(differences), mwur=mwur, image_mae=image, probability_mae=probability)


def breach(parity: Parity, mwur_limit: float = MWUR_LIMIT) -> str | None:
    """The first limit that is broken, in words."""
    if parity.mwur > mwur_limit:
        return f"MWUR differs by {parity.mwur:.1%} (limit {mwur_limit:.0%})"
    if parity.image_mae > IMAGE_MAE_LIMIT:
        return f"the image differs by {parity.image_mae:.4f} MAE (limit {IMAGE_MAE_LIMIT})"
    if parity.probability_mae > PROBABILITY_MAE_LIMIT:
        return f"the probability differs by {parity.probability_mae:.4f} MAE (limit {PROBABILITY_MAE_LIMIT})"
    return None


def reproduce_known_frames(bundle: Bundle, backend: Backend) -> Parity:
    """Raises CheckFailed unless the backend gives, from RF, what the original network gave at export."""
    pairs, das_mae = [], 0.0
    for known in bundle.known_frames():
        samples = known.frame.samples
        plan = plan_front_end(
            bundle.manifest.front_end, known.frame.acquisition, samples.shape, np.iscomplexobj(samples)
        )
        outputs = backend.run(plan, samples, None)
        pairs.append((Outcome.of(outputs), Outcome(known.image, known.probability, known.mwur)))
        das_mae = max(das_mae, _mae(outputs.das, known.das))
    parity = measure_parity(pairs)
    problem = f"the DAS image differs by {das_mae:.4f} MAE" if das_mae > IMAGE_MAE_LIMIT else breach(parity)
    if problem:
        raise CheckFailed(
            f"{backend.name} in {backend.precision} does not reproduce the known frames of {bundle.name}: "
            f"{problem}. Try another backend or precision; if none does, export the bundle again."
        )
    return parity
