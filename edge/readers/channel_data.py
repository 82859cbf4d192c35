"""What the reader of each format hands back: frames on demand, and the settings that the file states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Shaped
from numpy.typing import ArrayLike

from ..errors import InputError
from ..limits import check_frame_size
from .tree import Node, StoredArray


@dataclass(frozen=True)
class Setting:
    """One value, or one for each angle, in the contract's units and conventions."""

    values: tuple[float, ...]
    origin: str
    assumed: bool = False
    """The file does not state it, so the user is told."""

    @classmethod
    def of(cls, values: ArrayLike, origin: str, assumed: bool = False) -> "Setting":
        return cls(tuple(np.asarray(values, np.float64).ravel().tolist()), origin, assumed)

    def __str__(self) -> str:
        texts = [f"{value + 0:.6g}" for value in self.values]
        if len(set(texts)) == 1:
            return texts[0]
        return ", ".join(texts if len(texts) <= 5 else [*texts[:2], "...", texts[-1]])


def stated(node: Node | None, scale: float = 1.0) -> Setting | None:
    return None if node is None else Setting.of(node.numbers() * scale, node.path)


@dataclass(frozen=True)
class Shots:
    """Channel data of any layout, read one frame at a time."""

    frames: int
    angles: int
    samples: int
    elements: int
    is_complex: bool
    read: Callable[[int, slice], Shaped[np.ndarray, "angles samples elements"]]
    """Takes a frame's index and the angles wanted."""

    def __post_init__(self) -> None:
        check_frame_size(self.angles, self.samples, self.elements)
        if min(self.samples, self.elements) < 2:
            raise InputError(
                f"{self.samples} samples x {self.elements} elements is outside the limits: at least 2 of each."
            )

    def first_conditioned(self) -> Shaped[np.ndarray, "samples elements"]:
        """The first shot without its offset, for checking a setting against the data."""
        from ..front_ends.levels import condition

        return condition(np.nan_to_num(as_contract_type(self.read(0, slice(0, 1))[0])))


def choose(candidates: list[Node], name: str | None) -> Node:
    """The only set of channel data in a file, or the one that the user has named."""
    wanted = (name or "").lower().strip("/")
    named = [node for node in candidates if node.path.lower() == wanted] or [
        node for node in candidates if wanted in ("", node.name.lower())
    ]
    if len(named) != 1:
        choices = ", ".join(node.path for node in candidates[:8])
        raise InputError(f"pass --variable with the name of the channel data to read: one of {choices}.")
    return named[0]


def shots_of(array: StoredArray, axes: Sequence[str]) -> Shots:
    """`axes` names each axis: frames, angles, samples, banks (of elements), elements, or iq (I, then Q).

    An axis of length one may be named "".
    """
    if len(axes) != len(array.shape):
        raise InputError(f"the channel data is {array.shape}, where ({', '.join(axes)}) was expected.")
    length = dict(zip(axes, array.shape, strict=True))
    has_pairs = length.get("iq", 1) > 1
    if has_pairs and (length["iq"] != 2 or array.is_complex):
        raise InputError(f"the iq axis of {array.shape} does not hold pairs of real numbers.")
    order = [name for name in ("iq", "angles", "samples", "banks", "elements") if name in axes]
    kept = [name for name in axes if name in order]

    def read(frame: int, angles: slice) -> np.ndarray:
        where = {"frames": frame, "angles": angles, "": 0}
        block = array.read(tuple(where.get(name, slice(None)) for name in axes))
        block = block.transpose([kept.index(name) for name in order])
        if "banks" in axes:
            block = block.reshape(*block.shape[:-2], -1)
        if "iq" in axes:
            block = block[0] + 1j * block[1] if has_pairs else block[0]
        return block if "angles" in axes else block[np.newaxis]

    length["elements"] *= length.get("banks", 1)
    counts = (length.get(name, 1) for name in ("frames", "angles", "samples", "elements"))
    return Shots(*counts, is_complex=array.is_complex or has_pairs, read=read)  # type: ignore[misc]


@dataclass(frozen=True)
class ChannelData:
    format: str
    shots: Shots
    settings: dict[str, Setting | None]
    """By their names in `Acquisition`."""
    is_mirrored: bool = False
    """The first element has the most positive x."""
    mixing_start_s: float = 0.0
    """What the clock of the file's IQ mixing read at the first sample."""
    notes: list[str] = field(default_factory=list)


def as_contract_type(samples: np.ndarray) -> np.ndarray:
    """Native, C-ordered int16, float32 or complex64. The front ends remove any offset."""
    is_short = np.can_cast(samples.dtype, np.int16)
    dtype = np.complex64 if np.iscomplexobj(samples) else np.int16 if is_short else np.float32
    with np.errstate(over="ignore"):
        return np.array(samples, dtype, order="C")
