"""A file or a folder of files, as one run of frames with their targets."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from ..acquisition import RecordedFrame
from ..errors import InputError
from .containers import Container, open_container, reading
from .folders import data_files
from .formats import Description, OpenFile, open_format
from .settings import Settings
from .targets import MASK, TARGET, Pairing


class Recording:
    """Iterates frames, as often as wanted, with one file open and one frame in memory at a time."""

    def __init__(
        self,
        path: Path,
        given: Settings,
        targets: Path | str | None,
        target_masks: Path | str | None,
        image_shape: tuple[int, ...] | None,
        all_angles: bool,
    ) -> None:
        self.path = path
        self._given = given
        self._image_shape = image_shape
        self._all_angles = all_angles
        self._iterators: WeakSet[Generator[RecordedFrame, None, None]] = WeakSet()
        paths, others = data_files(path) if path.is_dir() else ([path], [])
        if not paths:
            raise InputError(f"{path} holds no recordings. Folders inside it are not searched.")
        # Every file is understood before the first frame is handed out, so that a long run cannot fail late.
        self.files: list[Description] = []
        for file in paths:
            with self._open(file) as (_, opened):
                self.files.append(opened.description)
        counts = [file.frames for file in self.files]
        self._pairings = (Pairing(TARGET, targets, paths, counts), Pairing(MASK, target_masks, paths, counts))
        if targets or target_masks:
            for file in self.files:
                with reading(file.path), open_container(file.path) as container:
                    for _ in self._pictures(file, container):
                        pass

        seen = Counter(note for file in self.files for note in file.notes)
        self.notes = [
            note if n == len(paths) else f"in {n} of the files, {note}" for note, n in seen.most_common(8)
        ]
        """What was assumed rather than read. Show it to the user."""
        if others:
            self.notes.append(
                f"{len(others)} files are not recordings and are left out, such as {others[0].name}."
            )

    def __len__(self) -> int:
        return sum(file.frames for file in self.files)

    def __iter__(self) -> Iterator[RecordedFrame]:
        iterator = self._frames()
        self._iterators.add(iterator)
        return iterator

    def close(self) -> None:
        for iterator in self._iterators:
            iterator.close()

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[Container, OpenFile]]:
        with reading(path), open_container(path) as container:
            yield container, open_format(path, container, self._given)

    def _frames(self) -> Generator[RecordedFrame, None, None]:
        first_id = 0
        for file in self.files:
            with self._open(file.path) as (container, opened):
                frames = opened.frames(first_id, self._all_angles)
                for (target, mask), recorded in zip(self._pictures(file, container), frames, strict=False):
                    yield replace(
                        recorded,
                        target=recorded.target if target is None else target,
                        target_mask=recorded.target_mask if mask is None else mask,
                    )
            first_id += file.frames

    def _pictures(self, file: Description, container: Container) -> Iterator[list[np.ndarray | None]]:
        targets, masks = (pairing.open(file.path, container) for pairing in self._pairings)
        with targets as target_of, masks as mask_of:
            for index in range(file.frames):
                pictures = [target_of(index), mask_of(index)]
                for name, picture in zip(("target", "mask"), pictures, strict=True):
                    if picture is not None:
                        self._image_shape = self._image_shape or picture.shape
                        if picture.shape != self._image_shape:
                            raise InputError(
                                f"its {name} is {picture.shape}; [depth, width] must be {self._image_shape}."
                            )
                yield pictures


def open_recording(
    path: Path | str,
    *,
    settings: Mapping[str, Any] | None = None,
    axes: str | Sequence[str] | None = None,
    targets: Path | str | None = None,
    target_masks: Path | str | None = None,
    image_shape: tuple[int, int] | None = None,
    all_angles: bool = True,
) -> Recording:
    """Open a file, or a folder of files in natural order. The format is recognised by content.

    `settings` overrides the file, under the names of `Acquisition`; it also takes `source` and `variable`.
    `targets` and `target_masks` are a folder paired by name, a file, "FILE:DATASET" or a dataset in the
    recording; they are refused unless they have `image_shape`. Without `all_angles`, only the angle nearest
    0 is read.
    """
    given = Settings.parse({**(settings or {}), **({"axes": axes} if axes else {})}, "settings")
    return Recording(Path(path), given, targets, target_masks, image_shape, all_angles)
