"""Many scenes into one recording. Scene i follows from (seed, i) alone, so an interrupted run can go on."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import h5py

from ..edge.acquisition import RecordedFrame
from ..edge.choices import SceneKind
from ..edge.errors import InputError
from ..edge.progress import Progress
from ..edge.recording import RecordingWriter, count_frames
from .scenes import Setup, simulate_scene


def write_scenes(
    path: Path, kind: SceneKind, count: int, seed: int, threads: int, setup: Setup | None = None
) -> None:
    """Fill `path` up to `count` scenes."""
    label = f"{kind}, seed {seed}" + (f", {setup.stable_json().decode()}" if setup else "")
    resuming = path.exists()
    if resuming and _label_of(path) != label:
        raise InputError(f"{path} exists and does not hold these scenes ({label}). Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with RecordingWriter(path, append=resuming) as writer, ThreadPoolExecutor(threads) as pool:
        writer.file.attrs["simulation"] = label
        writer.flush()
        done = min(count_frames(writer.file), count)
        pending: deque[Future[RecordedFrame]] = deque()
        for index in Progress(range(done, count), initial=done, total=count, unit="scene", disable=None):
            for ahead in range(index + len(pending), min(index + 2 * threads, count)):
                pending.append(pool.submit(simulate_scene, kind, (seed, ahead), setup))
            scene = pending.popleft().result()
            writer.write(replace(scene, frame=replace(scene.frame, frame_id=index), clip=str(index)))
            writer.flush()


def _label_of(path: Path) -> object:
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path) as file:
        return file.attrs.get("simulation")
