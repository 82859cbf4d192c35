"""What the reconstructor says about one frame."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float32, UInt8

Verdict = Literal["trusted", "uncertain", "rejected"]

# Messages and result files are written from these two tables.
SCORES = (
    "mwur",
    "mwur_normalised",
    "uq_mean",
    "uq_max",
    "mask_uncertainty",
    "confidence",
    "error_bound",
    "interval_offset",
    "interval_slope",
    "snr_db",
    "coherence",
    "echo_frequency_ratio",
)
ARRAYS = {
    "image": np.float32,
    "das": np.float32,
    "mask": np.uint8,
    "conservative_mask": np.uint8,
    "probability": np.float32,
    "uncertainty": np.float32,
}


@dataclass(frozen=True)
class Reason:
    """Why a frame is not trusted: a stable code, and a sentence for the operator."""

    code: str
    text: str


@dataclass(frozen=True, eq=False)
class Result:
    """A number or an array that does not exist is None. A rejected frame has no network arrays."""

    frame_id: int
    timestamp_ns: int
    verdict: Verdict
    reasons: tuple[Reason, ...]
    backend: str
    bundle: str
    x_m: tuple[float, float] | None = None
    z_m: tuple[float, float] | None = None
    calibrated_on: tuple[str, ...] | None = None

    mwur: float | None = None
    mwur_normalised: float | None = None
    uq_mean: float | None = None
    uq_max: float | None = None
    mask_uncertainty: float | None = None
    confidence: float | None = None
    error_bound: float | None = None
    interval_offset: float | None = None
    interval_slope: float | None = None
    snr_db: float | None = None
    coherence: float | None = None
    echo_frequency_ratio: float | None = None

    image: Float32[np.ndarray, "depth width"] | None = None
    das: Float32[np.ndarray, "depth width"] | None = None
    mask: UInt8[np.ndarray, "depth width"] | None = None
    conservative_mask: UInt8[np.ndarray, "depth width"] | None = None
    probability: Float32[np.ndarray, "depth width"] | None = None
    uncertainty: Float32[np.ndarray, "depth width"] | None = None

    # Replay adds these where the frame has a reference. Live, they come later, in the frame's audit.
    reference: Float32[np.ndarray, "depth width"] | None = None
    error: float | None = None
    das_error: float | None = None

    @property
    def interval_half_width(self) -> Float32[np.ndarray, "depth width"] | None:
        """Half the width of each pixel's 90% interval around `image`, where a calibration covers the frame."""
        if self.uncertainty is None or self.interval_offset is None or self.interval_slope is None:
            return None
        return self.interval_offset + self.interval_slope * self.uncertainty
