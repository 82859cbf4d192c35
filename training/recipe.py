"""Everything that a training run follows from, as a TOML file."""

from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from ..edge.errors import InputError
from ..edge.schema import Schema, read_toml
from ..simulation.scenes import SceneKind

_BUILT_IN = Path(__file__).parent / "recipes"


class Scenes(Schema):
    """What is simulated when no recordings are given."""

    kind: SceneKind = "tissue"
    count: int = Field(gt=0)
    seed: int = Field(default=1, ge=0)


class Recipe(Schema):
    front_end: Literal["focused", "iq"] = "focused"
    network: Literal["focused", "thesis"] = "focused"
    width: int = Field(default=16, gt=0)
    dropout: tuple[float, float, float] = (0.5, 0.5, 0.5)
    """c, r and s."""
    scenes: Scenes
    seed: int = Field(default=0, ge=0)
    steps: int = Field(gt=0)
    batch: int = Field(default=4, gt=0)
    learning_rate: float = Field(default=2e-3, gt=0)
    mask_weight: float = Field(default=0.1, ge=0)
    spread_reward: float = Field(default=0.0, ge=0, le=1)
    """0 is plain L1. Above it, two passes are drawn, and their spread learns to follow the error."""
    tracking_weight: float = Field(default=0.0, ge=0)
    """Of the term that makes the MWUR of each frame follow its MAE."""
    precision: Literal["float32", "bfloat16"] = "float32"

    @model_validator(mode="after")
    def _fits(self) -> "Recipe":
        if self.network == "focused" and self.front_end != "focused":
            raise ValueError("the `focused` network needs the `focused` front end")
        if not all(0 <= rate < 1 for rate in self.dropout):
            raise ValueError("each dropout rate must be at least 0 and under 1")
        return self


def load_recipe(name_or_path: str) -> Recipe:
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}
    path = built_in.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise InputError(f"{name_or_path} is neither a file nor a built-in recipe ({', '.join(built_in)}).")
    return Recipe.parse(read_toml(path), str(path))
