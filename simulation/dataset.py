"""Many scenes into one recording. Scene i follows from (seed, i) alone, so an interrupted run can go on."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import h5py

from ..edge.acquisition import RecordedFrame
from ..edge.choices import Lighting, SceneKind
from ..edge.errors import InputError
from ..edge.growing_file import GrowingFile
from ..edge.outputs import write_whole
from ..edge.progress import Progress
from ..edge.recording import RecordingWriter, count_frames
from .scenes import Setup, simulate_scene


def write_scenes(
    path: Path, kind: SceneKind, count: int, seed: int, threads: int, setup: Setup | None = None
) -> Lighting:
    """Fill `path` up to `count` scenes. A file that version 1 began goes on with its plain targets."""
    plain_label = f"{kind}, seed {seed}" + (f", {setup.stable_json().decode()}" if setup else "")
    label, resuming = f"{plain_label}, evenly lit", path.exists()
    found = _label_of(path) if resuming else label
    if found not in (label, plain_label):
        raise InputError(
            f"{path} exists and does not hold these scenes ({plain_label}). Choose another --out."
        )
    lighting: Lighting = "even" if found == label else "plain"
    if not resuming:  # It appears with its label, so that a kill cannot leave a file that is refused.
        with RecordingWriter(empty := BytesIO()) as writer:
            writer.file.attrs["simulation"] = label
        write_whole(path, empty.getvalue())
    with RecordingWriter(path, append=True) as writer, ThreadPoolExecutor(threads) as pool:
        done = min(count_frames(writer.file), count)
        pending: deque[Future[RecordedFrame]] = deque()
        for index in Progress(range(done, count), initial=done, total=count, unit="scene", disable=None):
            for ahead in range(index + len(pending), min(index + 2 * threads, count)):
                pending.append(pool.submit(simulate_scene, kind, (seed, ahead), setup, lighting))
            scene = pending.popleft().result()
            writer.write(replace(scene, frame=replace(scene.frame, frame_id=index), clip=str(index)))
            writer.flush()
    return lighting


def _label_of(path: Path) -> object:
    if not h5py.is_hdf5(path):
        return None
    GrowingFile(path).close()  # finishes a commit that a kill cut short
    with h5py.File(path) as file:
        return file.attrs.get("simulation")
