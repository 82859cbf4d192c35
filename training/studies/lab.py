"""What the thesis's studies share: scenes, trained networks and scores, each made once and kept."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np

from ...edge.acquisition import Frame, RecordedFrame
from ...edge.bundle import MANIFEST, Bundle, sha256
from ...edge.errors import InputError
from ...edge.front_ends.beamforming import SAMPLES_PER_PERIOD
from ...edge.front_ends.spec import FrontEndSpec, TrainedAcquisition
from ...edge.readers import Recording
from ...export import Network, export_bundle
from ...simulation.scenes import SETUPS, Setup
from ..dataset import SIZE_STEP, Dataset, Part
from ..evaluation import Scored, score
from ..examples import Examples, plan_for, write_examples
from ..kept import kept
from ..network import DropoutRates
from ..recipe import Recipe, load_recipe
from ..trainer import build_network, fit
from .report import Report

_FEWEST_FRAMES = 40
_MOST_REAL_FRAMES = 256
_HIGHEST_LEARNING_RATE = 3e-3
_NARROW_BELOW_SCALE = 0.5


def _short_hash(text: str) -> str:
    return sha256(text.encode())[:12]


def scaled(recipe: Recipe, scale: float, setup: Setup) -> Recipe:
    """Frames and epochs times `scale`. Adam makes up for the steps with its rate, on a narrower network."""
    assert recipe.scenes and recipe.epochs
    count = max(round(recipe.scenes.count * scale), _FEWEST_FRAMES)
    scenes = recipe.scenes.model_copy(update={"count": count, "setup": setup})
    changes = {"scenes": scenes, "epochs": recipe.epochs * scale}
    if recipe.optimiser == "adam":
        changes["learning_rate"] = min(recipe.learning_rate / scale**2, _HIGHEST_LEARNING_RATE)
        changes["width"] = recipe.width // (2 if scale < _NARROW_BELOW_SCALE else 1)
    return recipe.model_copy(update=changes)


def _shrunk(shape: Sequence[int], shrink: int) -> tuple[int, int]:
    return shape[0] // shrink, max(shape[1] // shrink // SIZE_STEP, 1) * SIZE_STEP


def _cut(recorded: RecordedFrame, shrink: int) -> RecordedFrame:
    """The start of the record, from the middle of the array."""
    frame = recorded.frame
    samples, elements = _shrunk(frame.samples.shape, shrink)
    left = max(frame.samples.shape[1] - elements, 0) // 2
    acquisition = frame.acquisition.model_copy(update={"depth_m": None} if shrink > 1 else {})
    cut = np.ascontiguousarray(frame.samples[:samples, left : left + elements])
    return RecordedFrame(Frame(cut, acquisition, frame.frame_id), recorded.clip)


def _setup_like(frame: Frame, depth: int) -> Setup:
    """The same probe and time span, as RF that is sampled finely enough to simulate."""
    given, (samples, elements) = frame.acquisition, frame.samples.shape
    rate_hz = SAMPLES_PER_PERIOD * given.center_frequency_hz
    as_rf = {"sampling_frequency_hz": rate_hz, "demodulation_frequency_hz": 0.0}
    return Setup(
        acquisition=given.model_copy(update=as_rf),
        shape=(int((samples - 1) * rate_hz / given.sampling_frequency_hz) + 1, elements),
        image_shape=(depth, elements),
    )


class Lab:
    """An `iq` network knows one probe. So with recordings, the scenes are simulated for theirs."""

    def __init__(
        self, recipe_name: str, scale: float, shrink: int, folder: Path, recordings: Sequence[Recording]
    ) -> None:
        self._scale, self._shrink, self._full = scale, shrink, load_recipe(recipe_name)
        real = [_cut(each, shrink) for each in islice(chain(*recordings), _MOST_REAL_FRAMES)]
        self._sources = ", ".join(recording.path.name for recording in recordings)
        full = SETUPS[recipe_name]
        depth, width = (length // shrink for length in full.image_shape)
        self.setup = Setup(
            acquisition=full.acquisition, shape=_shrunk(full.shape, shrink), image_shape=(depth, width)
        )
        if real:
            if recipe_name != "thesis" or real[0].frame.acquisition.one_way:
                raise InputError("Only the pulse-echo studies take recordings, and only pulse-echo ones.")
            self.setup = _setup_like(real[0].frame, depth)
        self.recipe = scaled(self._full, scale, self.setup)
        self.folder = folder / f"{recipe_name}-{_short_hash(self.setup.stable_json().decode())}"

        # Before anything is trained, so that a frame of another probe is refused at once.
        samples, elements = self.setup.shape
        probe = TrainedAcquisition(acquisition=self.setup.acquisition, samples=samples, elements=elements)
        spec = FrontEndSpec(kind="iq", image_shape=self.setup.image_shape, trained_on=probe)
        self.real = [replace(each, target=plan_for(each, spec).run(each.frame.samples).das) for each in real]
        """With the DAS image as their target, as in the thesis."""
        self.real_digest = sha256(b"".join(np.asarray(each.target).tobytes() for each in self.real))[:12]

    @cached_property
    def data(self) -> Dataset:
        return Dataset.simulated(self.recipe, self.folder / "scenes.h5")

    def examples(self, count: int) -> Examples:
        rows = self.data.rows["training"]
        if not (path := self.folder / f"examples-{len(rows)}.npy").exists():
            write_examples(path, self.data.frames(rows), len(rows), self.data.spec)
        return Examples(path, self.data.spec, count)

    def report(self, folder: Path, title: str) -> Report:
        recipe, full = self.recipe, self._full
        assert recipe.scenes and full.scenes
        size = f"Scale {self._scale:g}"
        if self._shrink > 1:
            size += f", frames shrunk {self._shrink} times"
        if self._scale < 1 or self._shrink > 1:
            size += ": a reduced run, not a reproduction"
        counts = " / ".join(str(len(rows)) for rows in self.data.rows.values())
        (samples, elements), (depth, width) = self.setup.shape, self.setup.image_shape
        text = (
            f"**{size}**. {counts} simulated frames of "
            f"{samples} x {elements}, images of {depth} x {width}, {recipe.epochs:g} epochs, width "
            f"{recipe.width}, learning rate {recipe.learning_rate:.3g}. At scale 1: {full.scenes.count} "
            f"frames, {full.epochs:g} epochs, width {full.width}, {full.learning_rate:g}. Ranges in brackets "
            "are 95% bootstrap intervals."
        )
        if self.real:
            clips = len({each.clip for each in self.real})
            text += (
                f" The scenes are simulated for the probe of {self._sources}. The real set is "
                f"{len(self.real)} frames of {clips} clip(s), and frames of one clip are not independent."
            )
        return Report(folder, title, text)


class Model:
    """The lab's network under one loss, trained on the first 1 / `fraction` of the training set."""

    def __init__(
        self, lab: Lab, loss: str | None = None, fraction: int = 1, dropout: DropoutRates | None = None
    ) -> None:
        """`dropout` is at inference only."""
        self._lab, self._fraction = lab, fraction
        self._recipe = recipe = lab.recipe.model_copy(update={"loss": loss or lab.recipe.loss})
        self._dropout = dropout or DropoutRates(*recipe.dropout)
        self._run = lab.folder / f"{recipe.loss}-1of{fraction}-{_short_hash(recipe.stable_json().decode())}"
        self._folder = self._run / "c{}-r{}-s{}".format(*self._dropout)

    def frames_in(self, part: Part) -> int:
        return math.ceil(len(self._lab.data.rows[part]) / self._fraction)

    @cached_property
    def bundle(self) -> Bundle:
        if (self._folder / "bundle" / MANIFEST).exists():
            return Bundle.load(self._folder / "bundle")
        recipe, spec = self._recipe, self._lab.data.spec
        trained = fit(recipe, self._lab.examples(self.frames_in("training")), self._run / "checkpoint.pt")
        network = build_network(recipe.model_copy(update={"dropout": self._dropout}), spec)
        network.load_state_dict(trained.state_dict())
        self._folder.mkdir(exist_ok=True)
        return export_bundle(
            Network(network, outputs=("image", "mask")),
            self._folder / "bundle",
            spec,
            name=self._run.name,
            passes=recipe.passes,
            precision="float32",
        )

    def on(self, part: Part | Literal["real"]) -> Scored:
        """All of that part's frames, whatever fraction was trained on."""
        lab = self._lab
        if part == "real":
            name, frames, count = f"real-{lab.real_digest}", lab.real, len(lab.real)
        else:
            name, frames, count = part, lab.data.frames(lab.data.rows[part]), len(lab.data.rows[part])
        return Scored(**kept(self._folder / f"{name}.npz", lambda: vars(score(self.bundle, frames, count))))

    def held_out(
        self, parts: Sequence[Part | Literal["real"]] = ("validation", "test", "real")
    ) -> dict[str, Scored]:
        """Without recordings there is no "real"."""
        return {part: self.on(part) for part in parts if part != "real" or self._lab.real}
