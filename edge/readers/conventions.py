"""Labs differ in where the clock starts and in their signs. Where a file leaves that open, its angles decide."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, get_args

import numpy as np

from ..acquisition import Acquisition, Frame, least_steered
from ..errors import InputError
from .channel_data import Setting, Shots
from .geometry import first_element_lead_s

Clock = Literal[
    "the wave crosses the array's centre",
    "the first element fires",
    "the last element fires",
    "element 0 fires",
    "the highest element fires",
]
CLOCKS: tuple[Clock, ...] = get_args(Clock)
# Of `focus.agreement`: good enough to look no further; and by how much another reading must be better.
_SURE, _CLEARLY_BETTER = 0.85, 0.15
_MOST_SEARCHES = 4


@dataclass(frozen=True)
class Convention:
    clock: Clock = CLOCKS[0]
    reverses_angles: bool = False
    reverses_start: bool = False
    reverses_q: bool = False

    def settings(self, stated: Acquisition, elements: int) -> Acquisition:
        angle_rad = 0 - stated.angle_rad if self.reverses_angles else stated.angle_rad
        start_s = 0 - stated.start_time_s if self.reverses_start else stated.start_time_s
        lead_s = float(
            first_element_lead_s(angle_rad, stated.element_x_m(elements)[-1], stated.sound_speed_m_s)
        )
        of_element_0_s = lead_s if angle_rad > 0 else -lead_s
        early_s = dict(zip(CLOCKS, (0, lead_s, -lead_s, of_element_0_s, -of_element_0_s), strict=True))
        return stated.model_copy(
            update={"angle_rad": angle_rad, "start_time_s": start_s - early_s[self.clock]}
        )

    def samples(self, stored: np.ndarray) -> np.ndarray:
        return stored.conj() if self.reverses_q else stored

    def changes(self) -> list[str]:
        changes = {
            f"each clock starting when {self.clock}": self.clock != CLOCKS[0],
            "the angles' signs reversed": self.reverses_angles,
            "the start time's sign reversed": self.reverses_start,
            "the sign of Q reversed": self.reverses_q,
        }
        return [words for words, applies in changes.items() if applies]


AS_STATED = Convention()


def candidates(settings: dict[str, Setting], is_complex: bool) -> list[Convention]:
    """The plainest first. What the user gave keeps its sign, and so does a start time that a format defines."""
    start, angles = settings["start_time_s"], settings["angle_rad"]
    is_given_for_each = start.origin == "given" and len(set(start.values)) > 1
    readings = product(
        CLOCKS[:1] if is_given_for_each else CLOCKS,
        (False, True) if angles.origin != "given" else (False,),
        (False, True) if start.assumed and any(start.values) else (False,),
        (False, True) if is_complex else (False,),
    )
    return sorted((Convention(*each) for each in readings), key=lambda each: len(each.changes()))


class Conventions:
    """Files with the same settings share a convention, so a folder is searched once and not once a file."""

    def __init__(self) -> None:
        self._found: dict[object, Convention] = {}
        self._searches: dict[object, int] = {}

    def find(
        self,
        stated: Sequence[Acquisition],
        shots: Shots,
        options: Sequence[Convention],
        read_angle: Callable[[int, int], np.ndarray],
        frames: Iterable[int],
    ) -> Convention:
        """`read_angle` takes the index of one of `frames`, and of an angle."""
        from ..audits.focus import telling_angles

        key = (tuple(stated), shots.samples, shots.elements, tuple(options))
        for frame in frames:
            if key in self._found or self._searches.get(key, 0) == _MOST_SEARCHES:
                break
            self._searches[key] = self._searches.get(key, 0) + 1
            few = [Frame(read_angle(frame, index), stated[index]) for index in telling_angles(stated)]
            if agreeing := _agreeing(few, options):
                self._found[key] = agreeing
        return self._found.get(key, AS_STATED)


def _agreeing(angles: Sequence[Frame], options: Sequence[Convention]) -> Convention | None:
    from ..audits.focus import Patch
    from ..audits.references import LEAST_AGREEMENT, usable_together
    from ..front_ends.beamforming import image_depth_m

    try:
        angles = usable_together(angles)
    except InputError:
        return None

    def agreement(convention: Convention) -> float:
        frames = [
            replace(
                frame,
                samples=convention.samples(frame.samples),
                acquisition=convention.settings(frame.acquisition, frame.samples.shape[1]),
            )
            for frame in angles
        ]
        straight = least_steered(frames)
        try:
            return Patch.of(frames, image_depth_m(straight.acquisition, len(straight.samples))).agreement()
        except InputError:  # Under this reading, the record holds nothing of the image.
            return 0.0

    best, most = AS_STATED, agreement(AS_STATED)
    for convention in options[1:]:
        # A start time's wrong sign may leave the angles nearly agreeing, so that is tried even then.
        if most >= _SURE and replace(convention, reverses_start=False) != best:
            continue
        if (score := agreement(convention)) > most + _CLEARLY_BETTER:
            best, most = convention, score
    return best if most >= LEAST_AGREEMENT else None
