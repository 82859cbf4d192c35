"""Reduces a probe and its transmits to a linear array and plane waves, or refuses them by name."""

import re

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..errors import InputError
from .channel_data import Setting

_TOLERANCE_PITCHES = 0.1
# Above the step of a scanner's transmit clock, and below the curvature of any useful focus.
TOLERANCE_S = 3e-8


def unsupported(what: str, origin: str) -> InputError:
    return InputError(f"{origin} describes {what}. sonoedge takes plane waves from a linear array.")


def check_probe_name(name: str, origin: str) -> None:
    """A phased array is a line of elements too, so only its name gives it away: P4-2v, S5-1, "phased"."""
    if re.search(r"phased|(^|[^a-z])[ps]\d+[-_]\d", name, re.IGNORECASE):
        raise unsupported(f"a phased array ({name!r})", origin)
    if re.search(r"curv|convex", name, re.IGNORECASE):
        raise unsupported(f"a curved array ({name!r})", origin)


def linear_array(
    positions_m: Float[np.ndarray, "xyz elements"], elements: int, origin: str
) -> tuple[Setting, bool]:
    """The pitch, and whether the first element has the most positive x. Rows y and z may be left out."""
    x, *others = np.atleast_2d(positions_m)
    if len(x) != elements:
        raise InputError(f"{origin} places {len(x)} elements, but the data has {elements} channels.")
    pitch_m = (x[-1] - x[0]) / (elements - 1)
    tolerance_m = _TOLERANCE_PITCHES * abs(pitch_m)
    for what, across in zip(("a matrix array", "a curved array"), others, strict=False):
        if np.ptp(across) > tolerance_m:
            raise unsupported(what, origin)
    if np.abs(x - x[0] - pitch_m * np.arange(elements)).max() > tolerance_m:
        raise unsupported("a curved or unevenly spaced array", origin)
    return Setting.of(abs(pitch_m), origin), bool(pitch_m < 0)


def centre_crossing_s(
    positions_m: Float[np.ndarray, "xyz elements"], angles_rad: ArrayLike, speed_m_s: float
) -> Float[np.ndarray, " angles"]:
    """How long after the origin of coordinates each plane wave reaches the array's centre."""
    x_m, _, z_m = np.pad(np.atleast_2d(positions_m).mean(axis=1), (0, 2))[:3].round(7)
    return (x_m * np.sin(angles_rad) + z_m * np.cos(angles_rad)) / speed_m_s


def first_element_lead_s(
    angles_rad: ArrayLike, half_width_m: float, speed_m_s: float
) -> Float[np.ndarray, " angles"]:
    """How long before the array's centre the first element fires."""
    return half_width_m * np.abs(np.sin(angles_rad)) / speed_m_s


def check_focus(distances: Float[np.ndarray, " angles"], origin: str) -> None:
    """Formats write a plane wave's focal distance as infinity or as 0."""
    if (finite := distances[np.isfinite(distances) & (distances != 0)]).size:
        raise unsupported("focused transmits" if finite[0] > 0 else "diverging waves", origin)


def plane_waves(
    delays_s: Float[np.ndarray, "angles elements"], origin: str, is_active: np.ndarray | None = None
) -> tuple[Float[np.ndarray, " angles"], Float[np.ndarray, " angles"]]:
    """For each transmit, the delay from one element to the next, and the delay at the array's centre."""
    delays_s = np.atleast_2d(delays_s)
    is_active = np.isfinite(delays_s) & (True if is_active is None else is_active)
    index = np.arange(delays_s.shape[1]) - (delays_s.shape[1] - 1) / 2
    lines = []
    for delays, active in zip(delays_s, is_active, strict=True):
        if not active.any():
            raise unsupported("transmits that fire no element", origin)
        if active.mean() < 0.5:
            raise unsupported("transmits from a small part of the array", origin)
        line = np.polyfit(index[active], delays[active], 1)
        residual_s = delays[active] - np.polyval(line, index[active])
        if np.abs(residual_s).max() > TOLERANCE_S:
            centre_is_late = residual_s[len(residual_s) // 2] > 0
            raise unsupported("focused transmits" if centre_is_late else "diverging waves", origin)
        lines.append(line)
    step_s, centre_s = np.transpose(lines)
    return step_s, centre_s
