"""Recordings as network inputs, targets and masks, kept on disk so that a set may outgrow memory."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float16, Int
from tqdm import tqdm

from ..edge.acquisition import RecordedFrame
from ..edge.front_ends import features
from ..edge.front_ends.plan import input_shape, plan_front_end
from ..edge.front_ends.reference import reference_image
from ..edge.front_ends.spec import FrontEndSpec


def write_examples(path: Path, frames: Iterable[RecordedFrame], count: int, spec: FrontEndSpec) -> None:
    """The file appears only when it is whole."""
    layout = [
        ("input", "f2", input_shape(spec)),
        ("target", "f2", spec.image_shape),
        ("mask", "f2", spec.image_shape),
    ]
    partial = path.with_suffix(".partial")
    rows = np.lib.format.open_memmap(partial, "w+", np.dtype(layout), (count,))
    for index, recorded in enumerate(tqdm(frames, "front end", count, unit="frame", disable=None)):
        samples = recorded.frame.samples
        plan = plan_front_end(spec, recorded.frame.acquisition, samples.shape, np.iscomplexobj(samples))
        rows["input"][index] = plan.run(samples).network_input
        rows["target"][index] = reference_image(recorded, spec, plan.z_m)
        # NaN marks a frame that has no mask, and so teaches the segmentation branch nothing.
        rows["mask"][index] = np.nan if recorded.target_mask is None else recorded.target_mask
    rows.flush()
    partial.replace(path)


class Examples:
    def __init__(self, path: Path, spec: FrontEndSpec) -> None:
        self._rows = np.load(path, mmap_mode="r")
        self._spec = spec

    def __len__(self) -> int:
        return len(self._rows)

    def batch(
        self, indices: Int[np.ndarray, " batch"], rng: np.random.Generator
    ) -> tuple[Float16[np.ndarray, "batch channels depth width"], np.ndarray, np.ndarray]:
        """Inputs, targets and masks in half precision, each scene mirrored half of the time."""
        trained = self._spec.trained_on
        channels = list(features.MIRRORED) if trained is None else slice(None)
        may_mirror = trained is None or trained.acquisition.angle_rad == 0
        examples = []
        for index in indices:
            values, target, mask = (self._rows[name][index] for name in ("input", "target", "mask"))
            if may_mirror and rng.random() < 0.5:
                values, target, mask = values[channels, :, ::-1], target[:, ::-1], mask[:, ::-1]
            examples.append((values, target[None], mask[None]))
        values, targets, masks = map(np.stack, zip(*examples, strict=True))
        return values, targets, masks
