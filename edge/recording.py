"""Our own recording format: HDF5, with one group for each clip of frames that share shape and settings."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
from pydantic_core import to_json

from .acquisition import Acquisition, Frame, RecordedFrame, joined_settings, least_steered, split_settings
from .audits.standing import Standing
from .checks.repeats import REMEMBERED_FRAMES
from .errors import InputError
from .growing_file import GrowingFile
from .hdf5_caches import without_chunk_cache
from .outputs import write_new
from .signals import held_signals

FORMAT = "sonoedge-recording"
VERSION = 2


class RecordingWriter:
    """Appends frames. A new clip starts when the shape, the settings, the source or `clip` changes."""

    def __init__(self, path: Path | str | BinaryIO, *, append: bool = False, run: str | None = None) -> None:
        """Files with the same `run` are pieces of one recording, and are read back as one clip."""
        self._disk = None
        if isinstance(path, Path | str):
            if not append:
                RecordingWriter(empty := BytesIO(), run=run).close()
                write_new(Path(path), empty.getvalue())
            self._disk = GrowingFile(Path(path))
        self.file = h5py.File(self._disk or path, "r+" if append or self._disk else "x")
        self.file.attrs.update(format=FORMAT, version=VERSION)
        if run is not None:
            self.file.attrs["run"] = run
        self._clips = self.file.require_group("clips")
        self._layout: object = None
        self._datasets: dict[str, h5py.Dataset] = {}

    def write(self, recorded: RecordedFrame) -> None:
        with held_signals():
            self._write(recorded)
        if self._disk:
            self._disk.check()

    def _write(self, recorded: RecordedFrame) -> None:
        frame = recorded.frame
        row = {
            "samples": np.stack([each.samples for each in recorded.angles])
            if recorded.angles
            else frame.samples,
            "frame_id": np.int64(frame.frame_id),
            "timestamp_ns": np.int64(frame.timestamp_ns),
        }
        if recorded.repeats is not None:
            row["repeats"] = np.uint8(recorded.repeats)
        if recorded.target is not None:
            row["target"] = recorded.target.astype(np.float32)
        if recorded.target_mask is not None:
            row["target_mask"] = recorded.target_mask.astype(
                np.float32 if frame.acquisition.one_way else np.uint8
            )
        shapes = [(name, value.shape, value.dtype) for name, value in row.items()]
        settings = joined_settings(recorded.angles) if recorded.angles else frame.acquisition
        layout = (recorded.clip, settings, frame.source, recorded.standing, shapes)
        if layout != self._layout:
            self._layout = layout
            group = self._clips.create_group(f"{len(self._clips):08d}")
            group.attrs["acquisition"] = to_json(settings).decode()
            if recorded.standing:
                group.attrs["standing"] = recorded.standing.model_dump_json()
            group.attrs["source"] = json.dumps(frame.source)
            self._datasets = {
                name: group.create_dataset(
                    name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(1, *shape) if shape else (64,)
                )
                for name, shape, dtype in shapes
            }
        for name, dataset in self._datasets.items():
            dataset.resize(len(dataset) + 1, axis=0)
            dataset[-1] = row[name]

    def flush(self) -> None:
        """What was written so far then survives a kill or a failed write."""
        with held_signals():
            self.file.flush()
            if self._disk:
                self._disk.commit()

    def close(self) -> None:
        if self.file:
            with held_signals(), self._disk or nullcontext():
                self.file.close()
                if self._disk:
                    self._disk.commit()

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _clips(file: h5py.File) -> Iterator[h5py.Group]:
    if file.attrs.get("format") != FORMAT:
        raise InputError(f"{file.filename} is not a sonoedge recording.")
    if (version := file.attrs.get("version")) not in (1, VERSION):
        raise InputError(f"{file.filename} is a version {version} recording. Upgrade sonoedge to open it.")
    clips = file.require_group("clips")
    return (clips.require_group(name) for name in sorted(clips))


def count_frames(file: h5py.File) -> int:
    return sum(min(map(len, clip.values()), default=0) for clip in _clips(file))


def read_frames(file: h5py.File) -> Iterator[RecordedFrame]:
    """Each complete frame, one at a time."""
    for clip in _clips(file):
        name = f"{file.filename}:{clip.name}"
        stated, source, kept = (
            json.loads(str(clip.attrs.get(key, "null"))) for key in ("acquisition", "source", "standing")
        )
        standing = None if kept is None else Standing.parse(kept, name)
        datasets = {key: without_chunk_cache(clip, key) for key in map(str, clip)}
        has_angles = "samples" in datasets and datasets["samples"].ndim == 4
        settings = (
            split_settings(stated, datasets["samples"].shape[1], name)
            if has_angles
            else [Acquisition.parse(stated, name)]
        )
        for index in range(min(map(len, datasets.values()), default=0)):
            row = {key: dataset[index] for key, dataset in datasets.items()}
            angles = tuple(
                Frame(samples, acquisition, int(row["frame_id"]), int(row["timestamp_ns"]), source)
                for samples, acquisition in zip(
                    row["samples"] if has_angles else [row["samples"]], settings, strict=True
                )
            )
            yield RecordedFrame(
                least_steered(angles),
                str(file.attrs.get("run", name)),
                angles if has_angles else (),
                target=row.get("target"),
                target_mask=row.get("target_mask"),
                repeats=bool(row["repeats"]) if "repeats" in row else None,
                standing=standing,
            )


def with_previous(frames: Iterable[RecordedFrame]) -> Iterator[tuple[RecordedFrame, Sequence[Frame]]]:
    """Each frame, with the `previous` that makes `reconstruct` give the verdict that it gave live.

    The daemon records no dropped frames, so the row before is not always the frame received before.
    """
    earlier: deque[Frame] = deque(maxlen=REMEMBERED_FRAMES)
    for recorded in frames:
        if recorded.repeats is None:
            yield recorded, tuple(earlier)
        else:
            yield recorded, (recorded.frame,) if recorded.repeats else ()
        earlier.append(recorded.frame)
