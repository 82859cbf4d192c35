"""Recordings as network inputs, targets and masks, kept on disk so that a set may outgrow memory."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float16, Int

from ..edge.acquisition import RecordedFrame
from ..edge.audits.scenes import signature
from ..edge.bundle import Bundle
from ..edge.errors import FrameRejected, InputError
from ..edge.front_ends import features
from ..edge.front_ends.plan import FrontEndPlan, input_shape, plan_front_end
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.outputs import whole
from ..edge.progress import Progress

EXAMPLES = "examples.npy"


def write_examples(
    path: Path,
    frames: Iterable[RecordedFrame],
    count: int,
    spec: FrontEndSpec,
    guess_mask: Callable[[np.ndarray], np.ndarray] | None = None,
) -> None:
    """Of frames with targets. `guess_mask` labels the input of a frame with no mask."""
    layout = [
        ("input", "f2", input_shape(spec)),
        ("target", "f2", spec.image_shape),
        ("mask", "f2", spec.image_shape),
    ]
    with whole(path) as partial:
        rows = np.lib.format.open_memmap(partial, "w+", np.dtype(layout), (count,))
        for index, recorded in enumerate(Progress(frames, "front end", count, unit="frame", disable=None)):
            plan = plan_for(recorded, spec)
            rows["input"][index] = values = plan.run(recorded.frame.samples).network_input
            rows["target"][index] = recorded.target
            if recorded.target_mask is not None:
                rows["mask"][index] = recorded.target_mask
            else:
                # NaN marks a frame that teaches the segmentation branch nothing.
                rows["mask"][index] = guess_mask(values) if guess_mask else np.nan
        rows.flush()


def plan_for(recorded: RecordedFrame, spec: FrontEndSpec) -> FrontEndPlan:
    """The frame's front end, or an error that says which frame is of no use."""
    frame = recorded.frame
    name = f"Frame {frame.frame_id} of {recorded.clip}"
    for samples in (each.samples for each in recorded.angles or (frame,)):
        if not np.isfinite(samples).all() or (samples == samples[0]).all():
            raise InputError(f"{name} is blank or not finite. Leave it out.")
    try:
        return plan_front_end(spec, frame.acquisition, frame.samples.shape, np.iscomplexobj(frame.samples))
    except FrameRejected as rejection:
        raise InputError(f"{name}: {rejection}") from None


def trained_scenes(bundle: Path) -> np.ndarray | None:
    """The signatures of the scenes that a bundle was trained on, while it lies in the folder of its run."""
    examples = bundle.resolve().parent / EXAMPLES
    if not examples.is_file() or bundle.resolve().name == "bundle-before":
        return None
    targets = np.load(examples, mmap_mode="r")["target"]
    if targets.shape[1:] != Bundle.load(bundle).manifest.front_end.image_shape:
        return None
    return np.array([signature(target) for target in targets])


class Examples:
    def __init__(self, path: Path, spec: FrontEndSpec, count: int | None = None) -> None:
        """With `count`, only so many from the start."""
        self._rows = np.load(path, mmap_mode="r")[:count]
        self.spec = spec

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def has_masks(self) -> bool:
        return bool(np.isfinite(self._rows["mask"][:, 0, 0]).any())

    def batch(
        self, indices: Int[np.ndarray, " batch"], mirrored: Bool[np.ndarray, " batch"]
    ) -> tuple[Float16[np.ndarray, "batch channels depth width"], np.ndarray, np.ndarray]:
        """Inputs, targets and masks in half precision. A network for one steered angle sees no mirror."""
        trained = self.spec.trained_on
        channels = list(features.MIRRORED) if trained is None else slice(None)
        may_mirror = trained is None or trained.acquisition.angle_rad == 0
        examples = []
        for index, mirror in zip(indices, mirrored, strict=True):
            values, target, mask = (self._rows[name][index] for name in ("input", "target", "mask"))
            if may_mirror and mirror:
                values, target, mask = values[channels, :, ::-1], target[:, ::-1], mask[:, ::-1]
            examples.append((values, target[None], mask[None]))
        values, targets, masks = map(np.stack, zip(*examples, strict=True))
        return values, targets, masks
