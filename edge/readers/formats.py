"""Opens one file of any format as a run of frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from .. import recording, result_file
from ..acquisition import PER_ANGLE, Acquisition, Frame, RecordedFrame, least_steered
from ..errors import InputError
from ..limits import MAX_VALUES_PER_ANGLE, MAX_VALUES_PER_FRAME
from . import cubdl, ipasc, loose, picmus, pybf, uff, verasonics, zea
from .channel_data import ChannelData, Setting, as_contract_type
from .containers import Container
from .conventions import AS_STATED, Conventions, candidates
from .settings import Settings, acquisitions, flag, resolve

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


def open_format(container: Container, given: Settings, conventions: Conventions) -> OpenFile:
    if container.root.attribute("format") == recording.FORMAT:
        return _open_ours(container, given)
    if holds_results(container):
        raise InputError("this is a result file, which holds no channel data.")
    if container.kind == "picture":
        raise InputError("this is a picture, which holds no channel data.")
    data = next((reader for reader in _READERS if reader.recognises(container)), loose).read(container, given)
    if data.shots.frames == 0:
        raise InputError("the file holds no frames.")
    return _open_foreign(container.path, data, given, conventions)


def _open_foreign(path: Path, data: ChannelData, given: Settings, conventions: Conventions) -> OpenFile:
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

    def read_angle(frame: int, angle: int) -> np.ndarray:
        (samples,) = shots.read(frame, slice(angle, angle + 1))
        return as_contract_type(samples[:, ::-1] if data.is_mirrored else samples)

    convention, found = AS_STATED, []
    if len({each.angle_rad for each in by_angle}) > 1:
        # The first frame may be from before the probe was put down.
        tried = dict.fromkeys((0, shots.frames // 2))
        options = candidates(settings, shots.is_complex)
        convention = conventions.find(by_angle[:angles], shots, options, read_angle, tried)
    if convention != AS_STATED:
        by_angle = [convention.settings(each, shots.elements) for each in by_angle]
        for name in PER_ANGLE:
            values = [getattr(each, name) for each in by_angle]
            if set(values) != set(settings[name].values) or convention.reverses_angles:
                settings[name] = Setting.of(values, f"{settings[name].origin}, read as the angles agree")
        found = [
            f"the angles agree only with {' and '.join(convention.changes())}, so they are read that way."
        ]

    def as_frame(samples: np.ndarray, acquisition: Acquisition, frame_id: int) -> Frame:
        samples = convention.samples(samples)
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
            yield RecordedFrame(read[nearest - first], clip, read if count > 1 else ())

    notes = [
        f"{name} is taken as {setting} ({setting.origin}). If it is not, pass {flag(name)}."
        for name, setting in settings.items()
        if setting.assumed
    ]
    counts = (shots.frames * rounds, angles, shots.samples, shots.elements, shots.is_complex)
    return OpenFile(Description(path, data.format, *counts, settings, (*data.notes, *found, *notes)), frames)


def _open_ours(container: Container, given: Settings) -> OpenFile:
    file = container.root.raw
    if not (count := recording.count_frames(file)):
        raise InputError("the recording holds no frames.")
    shapes = [
        clip["samples"].array().shape[1:]
        for clip in container.root["clips"].children()
        if clip.get("samples")
    ]
    for shape in shapes:
        # Small frames pass: the daemon records what it rejects, too.
        if prod(shape[-2:]) > MAX_VALUES_PER_ANGLE or prod(shape) > MAX_VALUES_PER_FRAME:
            raise InputError(
                f"a frame of {shape} is over the limit: {MAX_VALUES_PER_ANGLE:,} values an angle, and "
                f"{MAX_VALUES_PER_FRAME:,} in all."
            )
    overrides = given.overrides()
    if many := [name for name, setting in overrides.items() if len(setting.values) > 1]:
        raise InputError(f"{flag(many[0])} has several values, and a sonoedge recording takes one.")

    def settings_of(acquisition: Acquisition) -> dict[str, Setting]:
        values = acquisition.model_dump(exclude={"depth_m"})
        return {name: Setting.of(value, "stored") for name, value in values.items()} | overrides

    def as_given(frame: Frame, straight: Frame) -> Frame:
        """A given start time or angle is that of the angle nearest 0, and the others keep their distance from it."""
        stored = frame.acquisition
        if not (overrides or given.depth_m):
            return replace(frame, source=given.source or frame.source)
        settings = settings_of(stored)
        for name in overrides.keys() & PER_ANGLE:
            distance = getattr(stored, name) - getattr(straight.acquisition, name)
            settings[name] = Setting.of(overrides[name].values[0] + distance, "given")
        (acquisition,) = acquisitions(
            settings, given.model_copy(update={"depth_m": given.depth_m or stored.depth_m})
        )
        return replace(frame, acquisition=acquisition, source=given.source or frame.source)

    def frames(first_id: int, all_angles: bool) -> Iterator[RecordedFrame]:
        for recorded in recording.read_frames(file):
            angles = tuple(as_given(each, recorded.frame) for each in recorded.angles)
            frame = least_steered(angles) if angles else as_given(recorded.frame, recorded.frame)
            # What audits showed live holds for the live source and settings only.
            is_as_live = (frame.acquisition, frame.source) == (
                recorded.frame.acquisition,
                recorded.frame.source,
            )
            standing = recorded.standing if is_as_live else None
            yield replace(recorded, frame=frame, angles=angles if all_angles else (), standing=standing)

    first = next(frames(0, False)).frame
    shape = (len(first.samples), first.samples.shape[1], np.iscomplexobj(first.samples))
    most_angles = max(prod(shape[:-2]) for shape in shapes)
    settings = settings_of(first.acquisition)
    return OpenFile(
        Description(container.path, "sonoedge recording", count, most_angles, *shape, settings), frames
    )
