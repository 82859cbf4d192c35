"""Loose files follow no convention for signs, so the data is asked whether the stored ones can be right."""

from collections.abc import Sequence

import numpy as np

from ..acquisition import Frame
from ..errors import InputError
from .channel_data import Setting, Shots

_CLEARLY_MORE_POWER = 1.1
# Far enough apart that a wrong sign scrambles the speckle, and near enough that a right one keeps it.
_TELLING_ANGLES_RAD = (-0.05, 0.0, 0.05)


def check_start_sign(t0: Setting, shots: Shots, rate: Setting | None) -> None:
    """Some labs store minus the start time. Echoes from before the wave was sent give that away."""
    early_rows = int(-t0.values[0] * rate.values[0]) if rate and -1e-3 < t0.values[0] < 0 else 0
    if early_rows < 8:
        return
    samples = shots.first_conditioned()
    if samples[: early_rows // 2].std() > 0.25 * samples.std():
        raise InputError(
            f"{t0.origin} is {t0.values[0]:g} s, yet there are echoes before time 0, so its sign may be "
            f"reversed. Pass --start-time-s {-t0.values[0]:g}, or {t0.values[0]:g} if it is right."
        )


def check_angle_sign(angles: Sequence[Frame]) -> None:
    """Under the right sign, the pictures of different angles add up in phase."""
    from ..front_ends.beamforming import image_depth_m
    from ..front_ends.levels import condition
    from ..front_ends.reference import compound_power
    from ..front_ends.spec import IMAGE_SHAPE

    remaining, few = list(angles), []
    for wanted_rad in _TELLING_ANGLES_RAD[: len(angles)]:
        misses_rad = [abs(frame.acquisition.angle_rad - wanted_rad) for frame in remaining]
        few.append(remaining.pop(int(np.argmin(misses_rad))))
    depth_m = image_depth_m(few[0].acquisition, len(few[0].samples))

    def power(sign: int) -> float:
        signed = [
            Frame(
                condition(frame.samples),
                frame.acquisition.model_copy(update={"angle_rad": sign * frame.acquisition.angle_rad}),
            )
            for frame in few
        ]
        return float(compound_power(signed, depth_m, IMAGE_SHAPE).mean())

    if power(-1) > _CLEARLY_MORE_POWER * power(1):
        reversed_rad = ",".join(f"{0 - frame.acquisition.angle_rad:.6g}" for frame in angles)
        raise InputError(
            f"the angles only focus together with their signs reversed. Pass --angle-rad {reversed_rad}."
        )
