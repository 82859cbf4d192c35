"""The frames of a run, their split, and the front end that follows from them."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import torch

from ..edge.acquisition import RecordedFrame
from ..edge.errors import InputError
from ..edge.front_ends.spec import IMAGE_SHAPE, FrontEndSpec, TrainedAcquisition
from ..edge.readers import Recording, open_recording
from ..simulation.dataset import write_scenes
from .recipe import Recipe

Part = Literal["training", "validation", "test"]
# The encoder halves its input four times.
SIZE_STEP = 16


class Dataset:
    """Split in order, not at random: neighbouring frames of a clip would give the test away."""

    def __init__(self, recipe: Recipe, recordings: Sequence[Recording], count: int | None = None) -> None:
        self._recordings = recordings
        self.count = count = count or sum(map(len, recordings))
        test = min(round(recipe.split[2] * count), count - 1)
        training = max(count - test - round(recipe.split[1] * count), 1)
        self.rows: dict[Part, range] = {
            "training": range(training),
            "validation": range(training, count - test),
            "test": range(count - test, count),
        }
        self.first = next(iter(recordings[0]))
        self.spec = _front_end(recipe, self.first)

    @classmethod
    def simulated(cls, recipe: Recipe, path: Path) -> "Dataset":
        """The recipe's scenes, of which those that `path` lacks are made first."""
        if (scenes := recipe.scenes) is None:
            raise InputError("The recipe has no [scenes] to simulate. Name the recordings to train on.")
        write_scenes(path, scenes.kind, scenes.count, scenes.seed, torch.get_num_threads(), scenes.setup)
        return cls(recipe, [open_recording(path)], scenes.count)

    def frames(self, rows: range) -> Iterator[RecordedFrame]:
        return islice(chain(*self._recordings), rows.start, rows.stop)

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
