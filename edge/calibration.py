"""A calibration as a bundle stores it: plain numbers, and how the device applies them."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, model_validator

from .acquisition import Frame
from .choices import Lighting
from .result import Result
from .schema import Schema

BOUND_LEVEL = 0.95
INTERVAL_LEVEL = 0.90
# Keeps the logarithms finite for a frame that is mostly black.
SCORE_FLOOR = 0.05
ERROR_FLOOR = 1e-3
# Settings may differ by rounding, and scores by as much as precision and seed may move MWUR.
_SETTING_SLACK = 0.002
_SCORE_SLACK = 0.02
# An operator may touch the sound speed and the depth, which moves the error far less than it varies.
_SPEED_SLACK, _DEPTH_SLACK = 0.005, 0.1
SCORES_WITH_A_RANGE = ("mwur", "uq_mean", "snr_db", "coherence", "echo_frequency_ratio")
_VERSION_1_KEYS = {
    "samples per period": "samples_per_period",
    "pitch in wavelengths": "pitch_wavelengths",
    "start time in periods": "start_time_periods",
    "nearest depth in wavelengths": "nearest_depth_wavelengths",
    "farthest depth in wavelengths": "farthest_depth_wavelengths",
}


def conditions(frame: Frame, result: Result) -> dict[str, float]:
    """The settings and scores whose range a calibration records."""
    assert result.z_m is not None
    acquisition, z_m = frame.acquisition, result.z_m
    wavelength_m, center_hz = acquisition.wavelength_m, acquisition.center_frequency_hz
    return {
        "elements": frame.samples.shape[1],
        "center_frequency_hz": center_hz,
        "sound_speed_m_s": acquisition.sound_speed_m_s,
        "angle_rad": acquisition.angle_rad,
        "samples_per_period": acquisition.sampling_frequency_hz / center_hz,
        "pitch_wavelengths": acquisition.pitch_m / wavelength_m,
        "start_time_periods": acquisition.start_time_s * center_hz,
        "nearest_depth_wavelengths": z_m[0] / wavelength_m,
        "farthest_depth_wavelengths": z_m[1] / wavelength_m,
        **{name: getattr(result, name) for name in SCORES_WITH_A_RANGE},
    }


def error_features(scores: Mapping[str, float], typical_mwur: float) -> tuple[float, float]:
    mwur, uq_mean = (math.log(scores[name] / typical_mwur + SCORE_FLOOR) for name in ("mwur", "uq_mean"))
    return mwur, uq_mean


class ErrorModel(Schema):
    """log(MAE + ERROR_FLOOR) = intercept + slopes . error_features + a residual whose distribution was measured."""

    typical_mwur: float = Field(gt=0)
    intercept: float
    slopes: tuple[float, float]
    bound_residual: float
    residuals: tuple[float, ...]
    residual_levels: tuple[float, ...]
    """The chance that a new recording's residual is at most each of `residuals`."""

    def expected(self, scores: Mapping[str, float]) -> float:
        features = error_features(scores, self.typical_mwur)
        return self.intercept + sum(slope * value for slope, value in zip(self.slopes, features, strict=True))

    def bound(self, scores: Mapping[str, float]) -> float:
        return max(math.exp(self.expected(scores) + self.bound_residual) - ERROR_FLOOR, 0)

    def chance_within(self, scores: Mapping[str, float], mae: float) -> float:
        room = math.log(mae + ERROR_FLOOR) - self.expected(scores)
        below = bisect_right(self.residuals, room)
        return self.residual_levels[below - 1] if below else 0.0


class SourceCalibration(Schema):
    """What was measured on one source."""

    scenes: int
    frames: int
    tolerance: float = Field(gt=0)
    error: ErrorModel
    interval_offset: float
    interval_slope: float
    largest_mwur: float = Field(gt=0)
    ranges: dict[str, tuple[float, float]]
    """The lowest and highest of each of the `conditions`."""

    def outside(self, conditions: Mapping[str, float]) -> list[str]:
        """A phrase for each condition that lies beyond what was seen."""
        phrases = []
        for name, (lowest, highest) in self.ranges.items():
            value = conditions[name]
            if not lowest - self._slack(name, lowest) <= value <= highest + self._slack(name, highest):
                phrases.append(f"{name} is {value:.4g} (calibrated from {lowest:.4g} to {highest:.4g})")
        return phrases

    def _slack(self, name: str, limit: float) -> float:
        if name in ("nearest_depth_wavelengths", "farthest_depth_wavelengths"):
            return _DEPTH_SLACK * self.ranges["farthest_depth_wavelengths"][0]
        if name in ("sound_speed_m_s", "pitch_wavelengths"):
            return _SPEED_SLACK * limit
        return (_SCORE_SLACK if name in SCORES_WITH_A_RANGE else _SETTING_SLACK) * abs(limit) + 1e-6


class Calibration(Schema):
    version: Literal[2] = 2
    fingerprint: str
    """Of the bundle that it was made with."""
    lighting: Lighting
    sources: dict[str, SourceCalibration]

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, values: Any) -> Any:
        """Its sources shared one error model, and its ranges had phrases for keys."""
        if not isinstance(values, dict) or values.get("version") != 1:
            return values
        kept = ("frames", "tolerance", "error", "interval_offset", "interval_slope", "largest_mwur")
        shared = {name: values[name] for name in kept} | {"scenes": values["recordings"]}
        sources = {
            source: shared | {"ranges": {_VERSION_1_KEYS.get(key, key): span for key, span in ranges.items()}}
            for source, ranges in values["seen"].items()
        }
        return {"fingerprint": values["fingerprint"], "lighting": "plain", "sources": sources}
