"""Opens one file of any format as a run of frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from .. import recording, result_file
from ..acquisition import Acquisition, Frame, RecordedFrame
from ..errors import InputError
from ..limits import MAX_VALUES_PER_ANGLE, MAX_VALUES_PER_FRAME
from . import cubdl, ipasc, loose, picmus, pybf, uff, verasonics, zea
from .channel_data import ChannelData, Setting, as_contract_type
from .containers import Container
from .settings import Settings, acquisitions, flag, resolve
from .signs import check_angle_sign

_READERS = (uff, zea, picmus, pybf, ipasc, verasonics, cubdl)


@dataclass(frozen=True)
class Description:
    """What was understood of one file. Where settings change within it, these are the first frame's."""

    path: Path
    format: str
    frames: int
    angles: int
    samples: int
    elements: int
    is_complex: bool
    settings: dict[str, Setting]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class OpenFile:
    description: Description
    frames: Callable[[int, bool], Iterator[RecordedFrame]]
    """Takes the id for the first frame, if the file stores none, and whether every angle is wanted."""


def holds_results(container: Container) -> bool:
    return container.root.attribute("format") == result_file.FORMAT


def open_format(container: Container, given: Settings) -> OpenFile:
    if container.root.attribute("format") == recording.FORMAT:
        return _open_ours(container, given)
    if holds_results(container):
        raise InputError("this is a result file, which holds no channel data.")
    if container.kind == "picture":
        raise InputError("this is a picture, which holds no channel data.")
    data = next((reader for reader in _READERS if reader.recognises(container)), loose).read(container, given)
    if data.shots.frames == 0:
        raise InputError("the file holds no frames.")
    return _open_foreign(container.path, data, given)


def _open_foreign(path: Path, data: ChannelData, given: Settings) -> OpenFile:
    shots, settings = data.shots, resolve(data, given)
    by_angle = acquisitions(settings, given)
    # Ultrafast sequences store many rounds of the same angles as one frame. Each round is a frame of ours.
    angles = next(n for n in range(1, shots.angles + 1) if by_angle == by_angle[:n] * (shots.angles // n))
    rounds = shots.angles // angles
    if angles * shots.samples * shots.elements > MAX_VALUES_PER_FRAME:
        raise InputError(
            f"the {angles} angles of one frame hold over {MAX_VALUES_PER_FRAME:,} values, the limit."
        )
    nearest = int(np.argmin(np.abs(settings["angle_rad"].values[:angles])))
    clip = str(path.resolve())

    def as_frame(samples: np.ndarray, acquisition: Acquisition, frame_id: int) -> Frame:
        if shots.is_complex and data.mixing_start_s:
            samples = samples * np.exp(
                2j * np.pi * acquisition.demodulation_frequency_hz * data.mixing_start_s
            )
        samples = as_contract_type(samples[:, ::-1] if data.is_mirrored else samples)
        return Frame(samples, acquisition, frame_id, source=given.source)

    def frames(first_id: int, all_angles: bool) -> Iterator[RecordedFrame]:
        first, count = (0, angles) if all_angles else (nearest, 1)
        for index in range(shots.frames * rounds):
            start = index % rounds * angles + first
            wanted = slice(start, start + count)
            pairs = zip(shots.read(index // rounds, wanted), by_angle[wanted], strict=True)
            read = tuple(as_frame(samples, acquisition, first_id + index) for samples, acquisition in pairs)
            if index == 0 and count > 1 and settings["angle_rad"].assumed:
                check_angle_sign(read)
            yield RecordedFrame(read[nearest - first], clip, read if count > 1 else ())

    notes = [
        f"{name} is taken as {setting} ({setting.origin}). If it is not, pass {flag(name)}."
        for name, setting in settings.items()
        if setting.assumed
    ]
    counts = (shots.frames * rounds, angles, shots.samples, shots.elements, shots.is_complex)
    return OpenFile(Description(path, data.format, *counts, settings, (*data.notes, *notes)), frames)


def _open_ours(container: Container, given: Settings) -> OpenFile:
    file = container.root.raw
    if not (count := recording.count_frames(file)):
        raise InputError("the recording holds no frames.")
    for clip in container.root["clips"].children():
        # Small frames pass: the daemon records what it rejects, too.
        if (samples := clip.get("samples")) and prod(
            shape := samples.array().shape[1:]
        ) > MAX_VALUES_PER_ANGLE:
            raise InputError(f"a frame of {shape} holds over {MAX_VALUES_PER_ANGLE:,} values, the limit.")
    overrides = given.overrides()
    if many := [name for name, setting in overrides.items() if len(setting.values) > 1]:
        raise InputError(f"{flag(many[0])} has several values, but the recording has one angle.")

    def settings_of(acquisition: Acquisition) -> dict[str, Setting]:
        values = acquisition.model_dump(exclude={"depth_m"})
        return {name: Setting.of(value, "stored") for name, value in values.items()} | overrides

    def frames(first_id: int, all_angles: bool) -> Iterator[RecordedFrame]:
        for recorded in recording.read_frames(file):
            frame = recorded.frame
            if overrides or given.depth_m:
                depths = given.model_copy(update={"depth_m": given.depth_m or frame.acquisition.depth_m})
                frame = replace(frame, acquisition=acquisitions(settings_of(frame.acquisition), depths)[0])
            yield replace(recorded, frame=replace(frame, source=given.source or frame.source))

    first = next(frames(0, False)).frame
    shape = (len(first.samples), first.samples.shape[1], np.iscomplexobj(first.samples))
    return OpenFile(
        Description(container.path, "sonoedge recording", count, 1, *shape, settings_of(first.acquisition)),
        frames,
    )
