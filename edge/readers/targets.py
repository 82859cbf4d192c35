"""The true images and masks that go with a recording: datasets, files, or folders paired by name."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float32, UInt8

from ..errors import InputError
from .containers import Container, open_container, reading
from .folders import data_files
from .tree import MAX_METADATA_VALUES, Node


def as_target(values: np.ndarray) -> Float32[np.ndarray, "depth width"]:
    """Eight and sixteen bit pictures span their type's range."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        values = values / np.iinfo(values.dtype).max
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


@dataclass(frozen=True)
class Role:
    flag: str
    names: tuple[str, ...]
    """A dataset with one of these names is used without being asked for."""
    convert: Callable[[np.ndarray], np.ndarray]


TARGET = Role("--targets", ("target", "targets"), as_target)
MASK = Role("--target-masks", ("target_mask", "target_masks"), as_mask)


class Pairing:
    """Finds the pictures of one role for each of a recording's files."""

    def __init__(self, role: Role, where: Path | str | None, files: list[Path], frames: list[int]) -> None:
        self._role = role
        self._frames = dict(zip(files, frames, strict=True))
        self._partners: dict[Path, Path] = {}
        self._for_all: Path | None = None
        self._dataset: str | None = None
        if where is None:
            return
        path = Path(where)
        if not path.exists():
            file, _, self._dataset = str(where).rpartition(":")
            if not file:
                return
            path = Path(file)
        if path.is_dir():
            self._partners = _pair_by_name(files, data_files(path, pictures=True)[0], path)
        else:
            self._for_all = path

    @contextmanager
    def open(self, file: Path, own: Container) -> Iterator[Callable[[int], np.ndarray | None]]:
        """Gives a function from the index of a frame in `file` to its picture."""
        path = self._for_all or self._partners.get(file, file)
        counts = list(self._frames.values()) if self._for_all else [self._frames[file]]
        first = sum(counts[: list(self._frames).index(file)]) if self._for_all else 0
        with ExitStack() as stack:
            with reading(path):
                container = own if path == file else stack.enter_context(open_container(path))
                node = self._find(container.root, is_own=path == file)
                read = node and _stack(node, sum(counts), frames_last=container.is_matlab)

            def picture(frame: int) -> np.ndarray | None:
                with reading(path):
                    return read and self._role.convert(read(first + frame))

            yield picture

    def _find(self, root: Node, is_own: bool) -> Node | None:
        if self._dataset:
            if node := root.get(self._dataset):
                return node
            raise InputError(
                f"{self._role.flag} {self._dataset} is no dataset in it, nor a file or a folder."
            )
        if (node := root.get(*self._role.names)) and node.is_numeric:
            return node
        if is_own and not self._for_all:
            return None
        arrays = [leaf for leaf in root.leaves() if sum(length > 1 for length in leaf.array().shape) > 1]
        if len(arrays) != 1:
            names = ", ".join(array.path for array in arrays[:8])
            raise InputError(
                f"it holds {len(arrays)} pictures ({names}). Pass {self._role.flag} PATH:DATASET."
            )
        return arrays[0]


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


def _pair_by_name(files: list[Path], pictures: list[Path], folder: Path) -> dict[Path, Path]:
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
    return {path: partners[name] for name, path in recordings.items()}
