"""Dropout masks from a counter-based hash: the same on every machine, library version and backend."""

from collections.abc import Sequence

import numba
import numpy as np
from jaxtyping import UInt8, UInt32
from pydantic import Field

from .schema import Schema


class Dropout(Schema):
    """One dropout of the network, and the graph input that takes its place."""

    HASHED_IN_VERSION_1 = ("layer", "rate", "shape")

    layer: str
    rate: float = Field(gt=0, lt=1)
    shape: tuple[int, ...]
    """Of one pass's mask. A channel dropout has length 1 along the image's axes."""

    @property
    def threshold(self) -> int:
        """A value is kept when its 32-bit hash is at least this."""
        return int(self.rate * 2**32)

    def positions(self) -> UInt32[np.ndarray, "..."]:
        return np.arange(np.prod(self.shape), dtype=np.uint32).reshape(self.shape)


def mask_name(index: int) -> str:
    return f"mask_{index}"


def _splitmix64(state: np.ndarray) -> np.ndarray:
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def mask_keys(
    seed: int, frame_id: int | None, dropouts: int, passes: int
) -> UInt32[np.ndarray, "dropouts passes 2"]:
    """The key of each mask. Without a frame id these are the bundle's fixed masks."""
    state = _splitmix64(np.array([seed], np.uint64))
    if frame_id is not None:
        state = _splitmix64(_splitmix64(state) ^ np.uint64(frame_id % 2**64))
    state = _splitmix64(state ^ np.arange(dropouts, dtype=np.uint64))
    state = _splitmix64(state[:, None] ^ np.arange(passes, dtype=np.uint64))
    return np.stack([state, state >> np.uint64(32)], axis=-1).astype(np.uint32)


@numba.njit(nogil=True, cache=True)
def draw_mask(
    key: UInt32[np.ndarray, " 2"],
    threshold: int,
    positions: UInt32[np.ndarray, " values"],
    mask: UInt8[np.ndarray, " values"],
) -> None:
    """1 where the value is kept. `positions` lets a backend draw straight into its own memory layout."""
    # kernels.cu repeats this hash. Each cast keeps numba in 32-bit lanes.
    u32 = np.uint32
    offset, flip, lowest = key[0], key[1], u32(threshold)
    for i in range(len(mask)):
        x = u32(positions[i] * u32(0x9E3779B1) + offset)
        x = u32(u32(x ^ (x >> u32(16))) * u32(0x21F0AAAD))
        x = u32(x ^ flip)
        x = u32(u32(x ^ (x >> u32(15))) * u32(0x735A2D97))
        mask[i] = x >= lowest


def draw_masks(
    dropouts: Sequence[Dropout], passes: int, seed: int, frame_id: int | None = None
) -> dict[str, UInt8[np.ndarray, "passes ..."]]:
    """Every mask in PyTorch's layout, by the name of its graph input."""
    masks = {}
    for index, keys in enumerate(mask_keys(seed, frame_id, len(dropouts), passes)):
        dropout = dropouts[index]
        positions = dropout.positions().ravel()
        masks[mask_name(index)] = drawn = np.empty((passes, *dropout.shape), np.uint8)
        for key, mask in zip(keys, drawn, strict=True):
            draw_mask(key, dropout.threshold, positions, mask.ravel())
    return masks
