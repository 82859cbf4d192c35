"""A file or a folder of files, as one run of frames with their targets."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ..acquisition import RecordedFrame
from ..errors import InputError
from .containers import forget_loaded, open_container, reading
from .conventions import Conventions
from .folders import data_files
from .formats import Description, holds_results, open_format
from .settings import Settings
from .targets import CONCENTRATION, MASK, TARGET, Pairing, check_shape

_MOST_NOTES = 8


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
        self._conventions = Conventions()
        self._image_shape = image_shape
        self._all_angles = all_angles
        self._iterators: WeakSet[Generator[RecordedFrame, None, None]] = WeakSet()
        # Every file is understood before the first frame is handed out, so that a long run cannot fail late.
        self.files: list[Description] = []
        paths, others = data_files(path) if path.is_dir() else ([path], [])
        for file in paths:
            with reading(file), open_container(file) as container:
                if file != path and holds_results(container):
                    others.append(file)
                else:
                    self.files.append(open_format(container, given, self._conventions).description)
        if not self.files:
            raise InputError(f"{path} holds no recordings. Folders inside it are not searched.")
        counts = {file.path: file.frames for file in self.files}
        is_one_way = (setting := self.files[0].settings.get("one_way")) and setting.values[0]
        wanted = {
            "target": (TARGET, targets),
            "target_mask": (CONCENTRATION if is_one_way else MASK, target_masks),
        }
        self._pairings = {
            name: Pairing(role, where, counts) for name, (role, where) in wanted.items() if where
        }
        for pairing in self._pairings.values():
            for picture in pairing.pictures(self._image_shape):
                self._image_shape = picture.shape

        self.paths = [*counts, *(file for pairing in self._pairings.values() for file in pairing.counts)]
        """Every file that is read."""
        seen = Counter(note for file in self.files for note in file.notes).most_common(_MOST_NOTES)
        self.notes = [note if n == len(self.files) else f"in {n} of the files, {note}" for note, n in seen]
        """What was assumed rather than read. Show it to the user."""
        if others:
            self.notes.append(
                f"left out {len(others)} files that are not recordings, such as {others[0].name}."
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
        forget_loaded()

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _frames(self) -> Generator[RecordedFrame, None, None]:
        pictures = {name: pairing.pictures(self._image_shape) for name, pairing in self._pairings.items()}
        first_id = 0
        for file in self.files:
            with reading(file.path), open_container(file.path) as container:
                for recorded in open_format(container, self._given, self._conventions).frames(
                    first_id, self._all_angles
                ):
                    recorded = replace(recorded, **{name: next(each) for name, each in pictures.items()})
                    check_shape(recorded.target, self._image_shape)
                    check_shape(recorded.target_mask, self._image_shape)
                    yield recorded
            first_id += file.frames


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
