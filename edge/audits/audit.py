"""What an audit says about one frame."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from ..result import Reason


@dataclass(frozen=True, eq=False)
class Audit:
    """A frame against the compound of its angles. What the angles do not give is None, and `reasons` say why."""

    frame_id: int
    source: str | None
    error: float | None
    das_error: float | None
    error_bound: float | None
    """That of the frame's result."""
    angle_coherence: float | None
    focusing_sound_speed_m_s: float | None
    reasons: tuple[Reason, ...]
    scenes: int
    reference: Float32[np.ndarray, "depth width"] | None = None
