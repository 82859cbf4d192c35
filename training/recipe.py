"""Everything that a training run follows from, as a TOML file."""

import math
from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from ..edge.choices import MAX_PASSES, MIN_PASSES, SceneKind
from ..edge.errors import InputError
from ..edge.schema import Schema, read_toml
from ..simulation.scenes import Setup

BUILT_IN = Path(__file__).parent / "recipes"


class Scenes(Schema):
    """What is simulated when no recordings are given."""

    HASHED_IN_VERSION_1 = ("kind", "count", "seed", "setup")

    kind: SceneKind = "tissue"
    count: int = Field(gt=0)
    seed: int = Field(default=1, ge=0)
    setup: Setup | None = None
    """Another probe than the kind's own."""

    @model_validator(mode="after")
    def _fits(self) -> "Scenes":
        if self.setup and self.kind == "tissue":
            raise ValueError("`tissue` scenes vary their probe, so they take no setup")
        if self.setup and self.setup.acquisition.one_way != (self.kind == "photoacoustic"):
            raise ValueError("one_way must be true for `photoacoustic` scenes, and only for them")
        if self.setup and self.setup.acquisition.demodulation_frequency_hz:
            raise ValueError("scenes are simulated as RF; the bundle then takes the same probe's IQ too")
        return self


class Recipe(Schema):
    HASHED_IN_VERSION_1 = (
        *("front_end", "network", "width", "dropout", "scenes", "split", "seed", "steps", "epochs", "batch"),
        *("optimiser", "learning_rate", "gamma", "loss", "mask_weight", "spread_reward", "tracking_weight"),
        *("mwur_share", "passes", "precision"),
    )

    front_end: Literal["focused", "iq"] = "focused"
    network: Literal["focused", "thesis"] = "focused"
    width: int = Field(default=16, gt=0)
    dropout: tuple[float, float, float] = (0.5, 0.5, 0.5)
    """c, r and s."""
    scenes: Scenes | None = None
    split: tuple[float, float, float] = (1.0, 0.0, 0.0)
    """The shares of the frames, in their order, for training, validation and test."""
    seed: int = Field(default=0, ge=0)
    steps: int | None = Field(default=None, gt=0)
    epochs: float | None = Field(default=None, gt=0)
    batch: int = Field(default=4, gt=0)
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: float = Field(default=2e-3, gt=0)
    gamma: float = Field(default=0.7, gt=0, le=1)
    """What `adam` multiplies its rate by after each fifth of the run."""
    loss: Literal["focused", "mae", "mwur", "mae+mwur"] = "focused"
    mask_weight: float = Field(default=0.1, ge=0)
    spread_reward: float = Field(default=0.0, ge=0, le=1)
    """0 is plain L1. Above it, two passes are drawn, and their spread learns to follow the error."""
    tracking_weight: float = Field(default=0.0, ge=0)
    """Of the term that makes the MWUR of each frame follow its MAE."""
    mwur_share: float = Field(default=0.5, gt=0, lt=1)
    """Of `mae+mwur`."""
    passes: int = Field(default=10, ge=MIN_PASSES, le=MAX_PASSES)
    """T, of the MWUR losses and of the bundle."""
    precision: Literal["float32", "bfloat16"] = "float32"

    @model_validator(mode="after")
    def _fits(self) -> "Recipe":
        if self.network == "focused" and self.front_end != "focused":
            raise ValueError("the `focused` network needs the `focused` front end")
        if not all(0 <= rate < 1 for rate in self.dropout) or not any(self.dropout[:2]):
            raise ValueError("each dropout rate must be at least 0 and under 1, and c or r above 0")
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        if min(self.split) < 0 or not self.split[0] or not math.isclose(sum(self.split), 1):
            raise ValueError("split needs three shares that add up to 1, the first above 0")
        if self.loss != "focused" and (self.spread_reward or self.tracking_weight):
            raise ValueError("spread_reward and tracking_weight belong to the `focused` loss")
        return self

    def step_count(self, frames: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * frames / self.batch)


def load_recipe(name_or_path: str) -> Recipe:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    path = built_in.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise InputError(f"{name_or_path} is neither a file nor a built-in recipe ({', '.join(built_in)}).")
    return Recipe.parse(read_toml(path), str(path))
