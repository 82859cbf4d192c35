"""Whether a loose file's start time can be right, where it has too few angles for conventions.py to tell."""

from ..errors import InputError
from .channel_data import Setting, Shots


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
