"""Our own recording format: HDF5, with one group for each clip of frames that share shape and settings."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from .acquisition import Acquisition, Frame, RecordedFrame
from .errors import InputError
from .hdf5_caches import without_chunk_cache

FORMAT = "sonoedge-recording"
VERSION = 1


class RecordingWriter:
    """Appends frames. A new clip starts when the shape, the settings, the source or `clip` changes."""

    def __init__(self, path: Path | str | BinaryIO, *, append: bool = False, run: str | None = None) -> None:
        """Files with the same `run` are pieces of one recording, and are read back as one clip."""
        self.file = h5py.File(path, "r+" if append else "x")
        self.file.attrs.update(format=FORMAT, version=VERSION)
        if run is not None:
            self.file.attrs["run"] = run
        self._clips = self.file.require_group("clips")
        self._layout: object = None
        self._datasets: dict[str, h5py.Dataset] = {}

    def write(self, recorded: RecordedFrame) -> None:
        frame = recorded.frame
        row = {
            "samples": frame.samples,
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
        layout = (recorded.clip, frame.acquisition, frame.source, shapes)
        if layout != self._layout:
            self._layout = layout
            group = self._clips.create_group(f"{len(self._clips):08d}")
            group.attrs["acquisition"] = frame.acquisition.model_dump_json()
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
        self.file.flush()

    def close(self) -> None:
        self.file.close()

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _clips(file: h5py.File) -> Iterator[h5py.Group]:
    if file.attrs.get("format") != FORMAT:
        raise InputError(f"{file.filename} is not a sonoedge recording.")
    if (version := file.attrs.get("version")) != VERSION:
        raise InputError(f"{file.filename} is a version {version} recording. Upgrade sonoedge to open it.")
    clips = file.require_group("clips")
    return (clips.require_group(name) for name in sorted(clips))


def count_frames(file: h5py.File) -> int:
    return sum(min(map(len, clip.values()), default=0) for clip in _clips(file))


def read_frames(file: h5py.File) -> Iterator[RecordedFrame]:
    """Each complete frame, one at a time."""
    for clip in _clips(file):
        name = f"{file.filename}:{clip.name}"
        acquisition = Acquisition.parse(json.loads(str(clip.attrs["acquisition"])), name)
        source = json.loads(str(clip.attrs["source"]))
        datasets = {key: without_chunk_cache(clip, key) for key in map(str, clip)}
        for index in range(min(map(len, datasets.values()), default=0)):
            row = {key: dataset[index] for key, dataset in datasets.items()}
            frame = Frame(row["samples"], acquisition, int(row["frame_id"]), int(row["timestamp_ns"]), source)
            yield RecordedFrame(
                frame,
                str(file.attrs.get("run", name)),
                target=row.get("target"),
                target_mask=row.get("target_mask"),
                repeats=bool(row["repeats"]) if "repeats" in row else None,
            )


def with_previous(frames: Iterable[RecordedFrame]) -> Iterator[tuple[RecordedFrame, Frame | None]]:
    """Each frame, with the `previous` that makes `reconstruct` give the verdict that it gave live.

    The daemon records no dropped frames, so the row before is not always the frame received before.
    """
    previous = None
    for recorded in frames:
        if recorded.repeats is not None:
            previous = recorded.frame if recorded.repeats else None
        yield recorded, previous
        previous = recorded.frame
