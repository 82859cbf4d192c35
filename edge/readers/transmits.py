"""What a file's firing delays and weights say of its plane waves, beyond their nominal angles."""

import numpy as np
from jaxtyping import Float

from .channel_data import Setting
from .geometry import TOLERANCE_S, unsupported

# Tapers leave the outermost elements out, which darkens nothing.
_NEARLY_ALL = 0.9
_TOLERANCE_RAD = 1e-4


def steering(
    nominal: Setting | None,
    step_s: Float[np.ndarray, " angles"],
    origin: str,
    *,
    step_m: float,
    elements: int,
    speed_m_s: float,
) -> tuple[Setting, list[str]]:
    """The angles and any note. The delays are what was fired, so they overrule a nominal angle.

    `step_s` and `step_m` are the delay and the change in x from one channel to the next.
    """
    fired = Setting.of(np.arcsin((step_s * speed_m_s / step_m).clip(-1, 1)).round(9), origin)
    if nominal is None or len(nominal.values) != len(step_s):
        return nominal or fired, []
    miss_s = (np.sin(nominal.values) * step_m / speed_m_s - step_s) * (elements - 1) / 2
    if np.abs(miss_s).max() <= TOLERANCE_S:
        return nominal, []
    return fired, [f"{nominal.origin} gives {nominal} rad, but {origin} steers to {fired}, which is used."]


def check_in_plane(out_of_plane_rad: np.ndarray, origin: str) -> None:
    if (np.abs(out_of_plane_rad) > _TOLERANCE_RAD).any():
        raise unsupported("waves steered out of the image's plane", origin)


def firing_notes(weights: Float[np.ndarray, "angles elements"], origin: str) -> list[str]:
    """Refuses weights that make no plane wave, and names those that change its picture."""
    weights = np.nan_to_num(np.atleast_2d(weights))
    is_positive, is_negative = (weights > 0).any(axis=1), (weights < 0).any(axis=1)
    if (is_positive & is_negative).any():
        raise unsupported("coded transmits, whose elements fire with opposite signs", origin)
    notes = []
    if is_positive.any() and is_negative.any():
        notes.append(
            f"{origin} inverts some of the pulses. Each is read as it is, so a compound cancels their "
            "fundamental."
        )
    if (fewest := np.count_nonzero(weights, axis=1).min()) < _NEARLY_ALL * weights.shape[1]:
        notes.append(
            f"{origin} fires only {fewest} of {weights.shape[1]} elements, so the picture is dark beside them."
        )
    return notes
