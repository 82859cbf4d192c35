"""A bundle on frames that it has not seen, through the same Reconstructor that serves it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import torch

from ..calibration.metrics import Estimate, bootstrap_interval, dice, flat_image, mae, pearson
from ..edge.acquisition import RecordedFrame
from ..edge.bundle import Bundle
from ..edge.errors import InputError
from ..edge.progress import Progress
from ..edge.reconstructor import Reconstructor
from ..edge.uncertainty import MASK_THRESHOLD

SUMMARY_HEADER = ("frames", "MAE", "flat image", "DAS", "Dice", "r(MWUR, MAE)")


@dataclass(frozen=True, eq=False)
class Scored:
    """One value for each frame. Dice is NaN where there is no mask."""

    mae: np.ndarray
    flat_mae: np.ndarray
    das_mae: np.ndarray
    dice: np.ndarray
    mwur: np.ndarray
    uq_mean: np.ndarray
    uq_max: np.ndarray
    clip: np.ndarray

    def __len__(self) -> int:
        return len(self.mae)

    def first(self, count: int) -> "Scored":
        return Scored(**{name: column[:count] for name, column in vars(self).items()})

    def r(self, score: np.ndarray) -> Estimate:
        """Pearson's, with the MAE."""
        return bootstrap_interval(pearson, score, self.mae, clips=self.clip)

    def summary(self) -> list[str]:
        """The cells under SUMMARY_HEADER."""
        baselines = (f"{column.mean():.4f}" for column in (self.flat_mae, self.das_mae))
        accuracy = (spread_of(self.mae, ".4f"), *baselines, spread_of(self.dice, ".3f"))
        return [str(len(self)), *accuracy, f"{self.r(self.mwur):.2f}"]


def spread_of(values: np.ndarray, digits: str) -> str:
    known = values[np.isfinite(values)]
    return f"{known.mean():{digits}} ± {known.std():{digits}}" if len(known) else "–"


def score(bundle: Bundle, frames: Iterable[RecordedFrame], count: int) -> Scored:
    rows = []
    with Reconstructor(bundle, backend="cpu", threads=torch.get_num_threads()) as reconstructor:
        for recorded in Progress(frames, "scoring", count, leave=False, unit="frame", disable=None):
            result = reconstructor.reconstruct(recorded.frame)
            if result.image is None or result.das is None or result.mask is None or result.z_m is None:
                raise InputError(f"Frame {result.frame_id} of {recorded.clip}: {result.reasons[0].text}")
            target = recorded.target
            assert target is not None
            mask = None if recorded.target_mask is None else recorded.target_mask > MASK_THRESHOLD
            errors = (mae(image, target) for image in (result.image, flat_image(target, mask), result.das))
            overlap = np.nan if mask is None else dice(result.mask, mask)
            rows.append((*errors, overlap, result.mwur, result.uq_mean, result.uq_max, recorded.clip))
    columns = zip(fields(Scored), zip(*rows, strict=True), strict=True)
    return Scored(**{field.name: np.array(column) for field, column in columns})
