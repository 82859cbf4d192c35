"""Compares an export with outputs that the user saved from their own pipeline."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..edge.errors import CheckFailed, InputError
from ..edge.parity import IMAGE_MAE_LIMIT
from ..edge.uncertainty import MASK_THRESHOLD
from .checks import Reference
from .ensemble import Ensemble

_MASK_DISAGREEMENT_LIMIT = 0.01


@dataclass(frozen=True, eq=False)
class Expected:
    """For the first example frames, with dropout off or as the mean of T passes."""

    image: Float[np.ndarray, "frames depth width"]
    mask: Float[np.ndarray, "frames depth width"] | None = None

    @classmethod
    def load(cls, path: Path) -> "Expected":
        """A .npy of images, or a .npz with `image` and perhaps `mask`."""
        try:
            stored = np.load(path, allow_pickle=False)
            arrays = {"image": stored} if isinstance(stored, np.ndarray) else dict(stored)
            arrays = {name: np.asarray(values, np.float32) for name, values in arrays.items()}
        except (ValueError, EOFError, zipfile.BadZipFile):
            arrays = {}
        if (
            "image" not in arrays
            or not arrays.keys() <= {"image", "mask"}
            or min(map(np.ndim, arrays.values())) < 2
        ):
            raise InputError(f"{path} must be a .npy of images, or a .npz of just `image` and `mask`.")
        return cls(**{name: values.reshape(-1, *values.shape[-2:]) for name, values in arrays.items()})


def check_expected(expected: Expected, ensemble: Ensemble, references: Sequence[Reference]) -> float:
    """Returns the image's worst MAE. The bundle has already been shown to equal `ensemble`."""
    if not references:
        raise InputError("--expect needs the frames that its outputs came from. Give them with --example.")
    shape = references[0].outputs.image.shape
    for values in (expected.image, expected.mask):
        if values is not None and values.shape != (len(expected.image), *shape):
            raise InputError(
                f"--expect holds {list(values.shape)}, and the network makes {list(shape)} for each frame."
            )
    worst = 0.0
    for index, reference in enumerate(references[: len(expected.image)]):
        undropped = ensemble.samples(reference.case.front_end.network_input, {}).mean(axis=1)
        images, probabilities = reference.samples
        # The user's passes had other masks than ours, so two means differ by chance.
        chance = 1.5 * images.std(axis=0, ddof=1).mean() * np.sqrt(2 / len(images))
        foreground = probabilities > MASK_THRESHOLD
        doubtful = np.mean(foreground.any(axis=0) & ~foreground.all(axis=0))
        gaps = [np.abs(ours - expected.image[index]).mean() for ours in (undropped[0], images.mean(axis=0))]
        if not (gaps[0] <= IMAGE_MAE_LIMIT or gaps[1] <= IMAGE_MAE_LIMIT + chance):
            raise CheckFailed(
                f"the image of frame {index} differs from --expect by {np.min(gaps):.3f} MAE. Check that "
                "--preprocess does all that your pipeline does, and --outputs and --logits."
            )
        worst = max(worst, float(min(gaps)))
        if expected.mask is not None:
            theirs = expected.mask[index] > MASK_THRESHOLD
            candidates = (undropped[1], reference.outputs.probability)
            share = min(np.mean((ours > MASK_THRESHOLD) != theirs) for ours in candidates)
            if share > _MASK_DISAGREEMENT_LIMIT + doubtful / 2:
                raise CheckFailed(
                    f"the mask of frame {index} differs from --expect in {share:.0%} of its pixels. "
                    "Check --outputs and --logits."
                )
    return worst
