"""The frames of a run, their split, and the front end that follows from them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from ..edge.acquisition import RecordedFrame
from ..edge.audits.references import FEWEST_ANGLES, reference_of
from ..edge.choices import Lighting
from ..edge.errors import InputError
from ..edge.front_ends.reference import Compound, conditioned_together
from ..edge.front_ends.spec import IMAGE_SHAPE, FrontEndSpec, TrainedAcquisition
from ..edge.progress import Progress
from ..edge.readers import Recording, open_recording
from ..edge.result import Reason
from ..simulation.dataset import write_scenes
from .examples import plan_for
from .recipe import Recipe

Part = Literal["training", "validation", "test"]
# The encoder halves its input four times.
SIZE_STEP = 16


class Dataset:
    """Split in order, not at random: neighbouring frames of a clip would give the test away."""

    def __init__(
        self,
        recipe: Recipe,
        recordings: Sequence[Recording],
        count: int | None = None,
        lighting: Lighting = "even",
    ) -> None:
        """With `count`, the first so many frames, which have targets. Otherwise all that have a reference."""
        self._recordings = recordings
        self.lighting: Lighting = lighting
        self.left_out: list[Reason] = []
        first = next((each for each in chain(*recordings) if each.target is not None or each.angles), None)
        if first is None:
            raise InputError(
                f"No frame has a reference. Pass --targets, or use recordings with {FEWEST_ANGLES} or more angles."
            )
        self.spec = _front_end(recipe, first)
        self._usable = list(range(count)) if count else self._find_usable()
        self.count = count = len(self._usable)
        test = min(round(recipe.split[2] * count), count - 1)
        training = max(count - test - round(recipe.split[1] * count), 1)
        self.rows: dict[Part, range] = {
            "training": range(training),
            "validation": range(training, count - test),
            "test": range(count - test, count),
        }
        self.first = next(self.frames(range(1)))

    @classmethod
    def simulated(cls, recipe: Recipe, path: Path) -> "Dataset":
        """The recipe's scenes, of which those that `path` lacks are made first."""
        if (scenes := recipe.scenes) is None:
            raise InputError("The recipe has no [scenes] to simulate. Name the recordings to train on.")
        lighting = write_scenes(
            path, scenes.kind, scenes.count, scenes.seed, torch.get_num_threads(), scenes.setup
        )
        return cls(recipe, [open_recording(path)], scenes.count, lighting)

    def frames(self, rows: range) -> Iterator[RecordedFrame]:
        """Each with its reference as its target."""
        wanted = self._usable[rows.start : rows.stop]
        chosen = set(wanted)
        for index, recorded in enumerate(islice(chain(*self._recordings), max(wanted, default=-1) + 1)):
            if index in chosen:
                yield replace(recorded, target=self._target(recorded))

    def _target(self, recorded: RecordedFrame) -> np.ndarray:
        if recorded.target is not None:
            return recorded.target
        summed = Compound.of(
            conditioned_together(recorded.angles), plan_for(recorded, self.spec).z_m, self.spec.image_shape
        )
        return summed.image(self.spec.dynamic_range_db, self.lighting)

    def _find_usable(self) -> list[int]:
        total, usable = sum(map(len, self._recordings)), []
        if self.lighting == "plain":  # A run of version 1 took every frame, and goes on with the same.
            return list(range(total))
        for index, recorded in enumerate(
            Progress(chain(*self._recordings), "references", total, leave=False, disable=None)
        ):
            if recorded.target is None and not recorded.angles:
                continue
            try:
                z_m = plan_for(recorded, self.spec).z_m
            except InputError as error:
                if recorded.target is not None:
                    raise
                self.left_out.append(Reason("rejected", str(error)))
                continue
            if reasons := reference_of(recorded, self.spec, self.lighting, z_m).reasons:
                self.left_out.append(reasons[0])
            else:
                usable.append(index)
        if not usable:
            raise InputError(f"No frame has a usable reference. {self.left_out[0].text}")
        return usable

    def digest(self) -> str:
        """Changes with the files' contents, and with the settings and targets that they were opened with."""
        digest = hashlib.sha256()
        for recording in self._recordings:
            first = next(iter(recording))
            for path in recording.paths:
                with path.open("rb") as file:
                    while block := file.read(2**20):
                        digest.update(block)
            for frame in first.angles or (first.frame,):
                digest.update(frame.acquisition.stable_json() + frame.samples.tobytes())
            for picture in (first.target, first.target_mask):
                digest.update(b"none" if picture is None else picture.tobytes())
        return digest.hexdigest()


def _front_end(recipe: Recipe, first: RecordedFrame) -> FrontEndSpec:
    """The image has the shape of the targets, where there are any."""
    acquisition, (samples, elements) = first.frame.acquisition, first.frame.samples.shape
    is_iq = recipe.front_end == "iq"
    given = [picture.shape for picture in (first.target, first.target_mask) if picture is not None]
    depth, width = given[0] if given else (IMAGE_SHAPE[0], elements if is_iq else IMAGE_SHAPE[1])
    if depth % SIZE_STEP or width % SIZE_STEP:
        raise InputError(f"The images are {depth} x {width}, and the network needs multiples of {SIZE_STEP}.")
    if not is_iq:
        return FrontEndSpec(kind="focused", image_shape=(depth, width), one_way=acquisition.one_way)
    if width != elements:
        raise InputError(
            f"The targets are {width} wide, and the `iq` front end makes one column for each of the "
            f"{elements} elements. Resize them, or use the `focused` front end."
        )
    trained_on = TrainedAcquisition(acquisition=acquisition, samples=samples, elements=elements)
    return FrontEndSpec(kind="iq", image_shape=(depth, width), trained_on=trained_on)
