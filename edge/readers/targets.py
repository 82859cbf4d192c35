"""The true images and masks that go with a recording: datasets, files, or folders paired by name."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float32, UInt8

from ..errors import InputError
from .containers import open_container, reading
from .folders import data_files
from .tree import MAX_METADATA_VALUES, Node


def as_target(values: np.ndarray) -> Float32[np.ndarray, "depth width"]:
    if values.dtype == np.uint8:
        values = values / 255
    if values.dtype.kind == "c" or not (values.min() >= -1e-6 and values.max() <= 1 + 1e-6):
        raise InputError(
            f"a target runs from {values.min():g} to {values.max():g}. Targets are B-mode images scaled to "
            "0 to 1: from decibels, (dB + 60) / 60; from grey levels, divide by 255."
        )
    return np.ascontiguousarray(values.clip(0, 1), np.float32)


def as_mask(values: np.ndarray) -> UInt8[np.ndarray, "depth width"]:
    if values.max() not in (0, 1, 255) or not ((values == 0) | (values == values.max())).all():
        raise InputError(f"a mask holds {np.unique(values)[:5]}. Masks hold 0 and 1, or 0 and 255.")
    return np.ascontiguousarray(values != 0, np.uint8)


def as_concentration(values: np.ndarray) -> Float32[np.ndarray, "depth width"]:
    """What a photoacoustic network gives in place of a mask."""
    return as_target(values.astype(np.float32) if values.max() == 1 else values)


@dataclass(frozen=True)
class Role:
    flag: str
    names: tuple[str, ...]
    """Which dataset to take from a file that has several."""
    convert: Callable[[np.ndarray], np.ndarray]


TARGET = Role("--targets", ("target", "targets"), as_target)
MASK = Role("--target-masks", ("target_mask", "target_masks", "mask", "masks"), as_mask)
CONCENTRATION = Role(MASK.flag, (*MASK.names, "concentration"), as_concentration)


class Pairing:
    """The pictures of one role, in the order of a recording's frames."""

    def __init__(self, role: Role, where: Path | str, frames: dict[Path, int]) -> None:
        """`frames` counts those in each of the recording's files."""
        self._role = role
        self._dataset: str | None = None
        if not Path(where).exists():
            where, _, self._dataset = str(where).rpartition(":")
        self.counts = frames
        """How many pictures each file must hold."""
        if where and Path(where).is_dir():
            partners = _pair_by_name(list(frames), data_files(Path(where), pictures=True)[0], Path(where))
            self.counts = dict(zip(partners, frames.values(), strict=True))
        elif where:
            self.counts = {Path(where): sum(frames.values())}

    def pictures(self, shape: tuple[int, ...] | None) -> Generator[np.ndarray, None, None]:
        """Without `shape`, the first picture sets it."""
        for path, count in self.counts.items():
            with reading(path), open_container(path) as container:
                node = self._find(container.root)
                for picture in map(_stack(node, count, frames_last=container.is_matlab), range(count)):
                    shape = shape or picture.shape
                    check_shape(picture, shape)
                    yield self._role.convert(picture)

    def _find(self, root: Node) -> Node:
        if self._dataset:
            if node := root.get(self._dataset):
                return node
            raise InputError(
                f"{self._role.flag} {self._dataset} is no dataset in it, nor a file or a folder."
            )
        if node := root.get(*self._role.names):
            return node
        arrays = [leaf for leaf in root.leaves() if sum(length > 1 for length in leaf.array().shape) > 1]
        if len(arrays) != 1:
            names = ", ".join(array.path for array in arrays[:8])
            raise InputError(
                f"it holds {len(arrays)} pictures ({names}). Pass {self._role.flag} PATH:DATASET."
            )
        return arrays[0]


def check_shape(picture: np.ndarray | None, shape: tuple[int, ...] | None) -> None:
    if picture is not None and shape and picture.shape != shape:
        raise InputError(f"a target or mask is {picture.shape}, where [depth, width] must be {shape}.")


def _stack(node: Node, frames: int, frames_last: bool) -> Callable[[int], np.ndarray]:
    array = node.array()
    long_axes = [axis for axis, length in enumerate(array.shape) if length != 1]
    ends = (long_axes[-1:] + long_axes[:1]) if frames_last else (long_axes[:1] + long_axes[-1:])
    frame_axis = next((axis for axis in ends if array.shape[axis] == frames), None)
    if len(long_axes) != (2 if frames == 1 else 3) or (frames > 1 and frame_axis is None):
        raise InputError(
            f"{node.path} is {array.shape}, not one [depth, width] picture for each of {frames} frames."
        )
    if array.size > frames * MAX_METADATA_VALUES:
        raise InputError(f"{node.path} is {array.shape}: over {MAX_METADATA_VALUES:,} pixels a picture.")

    def read(frame: int) -> np.ndarray:
        index = (frame if axis == frame_axis else slice(None) for axis in range(len(array.shape)))
        return array.read(tuple(index)).squeeze()

    return read


def _pair_by_name(files: list[Path], pictures: list[Path], folder: Path) -> list[Path]:
    """By the whole name if any match, and otherwise by its numbers: rf_007.mat goes with target_7.png."""

    def by_stem(path: Path) -> object:
        return path.stem.casefold()

    def by_numbers(path: Path) -> object:
        return tuple(map(int, re.findall(r"\d+", path.stem))) or by_stem(path)

    key = by_stem if set(map(by_stem, files)) & set(map(by_stem, pictures)) else by_numbers
    recordings, partners = {key(path): path for path in files}, {key(path): path for path in pictures}
    for paths, keyed in ((files, recordings), (pictures, partners)):
        if twin := next((path for path in paths if keyed[key(path)] != path), None):
            raise InputError(f"{twin} and {keyed[key(twin)]} cannot be told apart by name. Rename one.")
    unpaired = [
        path
        for name, path in (recordings | partners).items()
        if name not in recordings or name not in partners
    ]
    if unpaired:
        raise InputError(
            f"{len(unpaired)} files have no partner of the same name between the recording and {folder}: "
            f"{', '.join(map(str, unpaired[:4]))}."
        )
    return [partners[name] for name in recordings]
