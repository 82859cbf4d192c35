"""A frame of channel data and the settings that it was acquired with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Shaped
from pydantic import Field, SerializerFunctionWrapHandler, ValidationInfo, field_validator, model_serializer

from .errors import InputError
from .schema import Schema

if TYPE_CHECKING:
    from .audits.standing import Standing

# Wide enough for any linear array, narrow enough to catch the wrong unit: lowest, highest, likely cause.
_PLAUSIBLE = {
    "sampling_frequency_hz": (1e5, 2e9, "Is it in MHz? Give Hz."),
    "center_frequency_hz": (1e5, 2e8, "Is it in MHz? Give Hz."),
    "pitch_m": (1e-5, 5e-3, "Is it in mm? Give metres."),
    "sound_speed_m_s": (300.0, 7000.0, "Is it in mm/us? Give m/s."),
    "start_time_s": (-1e-3, 1e-3, "Is it in microseconds? Give seconds."),
    "angle_rad": (-0.8, 0.8, "Is it in degrees? Give radians."),
    "demodulation_frequency_hz": (1e5, 2e8, "Is it in MHz? Give Hz, or 0 for RF."),
}
MAX_DEPTH_M = 0.5
PER_ANGLE = ("angle_rad", "start_time_s")
"""The only settings in which the angles of one frame may differ."""


class Acquisition(Schema):
    """One plane wave from a linear array. Element 0 has the most negative x."""

    HASHED_IN_VERSION_1 = (
        *("sampling_frequency_hz", "center_frequency_hz", "pitch_m", "sound_speed_m_s", "start_time_s"),
        *("angle_rad", "demodulation_frequency_hz", "depth_m"),
    )

    sampling_frequency_hz: float = Field(description="Samples per second and element.")
    center_frequency_hz: float = Field(description="Centre frequency of the pulse.")
    pitch_m: float = Field(description="Distance between element centres.")
    sound_speed_m_s: float = Field(default=1540.0, description="Speed of sound in the medium.")
    start_time_s: float = Field(
        default=0.0, description="Time of the first sample, from when the wave crosses the array's centre."
    )
    angle_rad: float = Field(default=0.0, description="Steering angle, positive towards +x.")
    demodulation_frequency_hz: float = Field(
        default=0.0, description="Mixing frequency of IQ data; 0 for RF."
    )
    depth_m: tuple[float, float] | None = Field(
        default=None, description="Nearest and farthest depth of the image; by default the whole record."
    )
    one_way: bool = Field(
        default=False,
        description="Photoacoustic: nothing is transmitted, and time counts from the laser pulse.",
    )

    @field_validator(*_PLAUSIBLE)
    @classmethod
    def _plausible(cls, value: float, info: ValidationInfo) -> float:
        lowest, highest, cause = _PLAUSIBLE[str(info.field_name)]
        is_rf = info.field_name == "demodulation_frequency_hz" and value == 0
        if not is_rf and not lowest <= value <= highest:
            raise ValueError(f"{value:g} is outside {lowest:g} to {highest:g}. {cause}")
        return value

    @field_validator("depth_m")
    @classmethod
    def _ordered(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value is not None and not 0 <= value[0] < value[1] <= MAX_DEPTH_M:
            raise ValueError(
                f"needs 0 <= near < far <= {MAX_DEPTH_M} in metres, got {value[0]:g}, {value[1]:g}."
            )
        return value

    @field_validator("one_way")
    @classmethod
    def _unsteered(cls, value: bool, info: ValidationInfo) -> bool:
        if value and info.data.get("angle_rad"):
            raise ValueError("a one-way frame has no transmit to steer, so angle_rad must be 0.")
        return value

    @model_serializer(mode="wrap")
    def _one_way_only_if_set(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Receivers refuse unknown settings, so one that knows only echoes must not meet this key."""
        return {name: value for name, value in serialise(self).items() if name != "one_way" or value}

    @property
    def transmit_path(self) -> tuple[float, float]:
        """How far the transmitted wave travels for each metre of x and of z."""
        return (0.0, 0.0) if self.one_way else (math.sin(self.angle_rad), math.cos(self.angle_rad))

    @property
    def depth_per_second_m(self) -> float:
        """On the axis."""
        return self.sound_speed_m_s / (1 + self.transmit_path[1])

    @property
    def wavelength_m(self) -> float:
        return self.sound_speed_m_s / self.center_frequency_hz

    def element_x_m(self, elements: int) -> Float[np.ndarray, " elements"]:
        return (np.arange(elements) - (elements - 1) / 2) * self.pitch_m

    def recorded_depth_m(self, samples: int) -> tuple[float, float]:
        """The depths on the axis whose echoes arrive with the first and the last sample."""
        end_time_s = self.start_time_s + (samples - 1) / self.sampling_frequency_hz
        return max(self.start_time_s, 0.0) * self.depth_per_second_m, end_time_s * self.depth_per_second_m


@dataclass(frozen=True, eq=False)
class Frame:
    """One acquisition: real RF, or complex IQ."""

    samples: Shaped[np.ndarray, "samples elements"]
    acquisition: Acquisition
    frame_id: int = 0
    timestamp_ns: int = 0
    source: str | None = None


def joined_settings(angles: Sequence[Frame]) -> dict[str, Any]:
    """The settings of a frame's angles as messages and recordings hold them, with a list for each of PER_ANGLE."""
    first, shared = angles[0], set(Acquisition.model_fields) - set(PER_ANGLE)
    for other in angles:
        if other.samples.shape != first.samples.shape or any(
            getattr(other.acquisition, name) != getattr(first.acquisition, name) for name in shared
        ):
            raise InputError(
                f"the angles of frame {first.frame_id} may differ only in {' and '.join(PER_ANGLE)}."
            )
    lists = {name: [getattr(each.acquisition, name) for each in angles] for name in PER_ANGLE}
    return first.acquisition.model_dump(mode="json", exclude_none=True) | lists


def split_settings(values: dict[str, Any], angles: int, origin: str) -> list[Acquisition]:
    """The reverse of `joined_settings`. One start time stands for all."""
    angles_rad, start_s = values.get("angle_rad"), values.get("start_time_s", 0.0)
    starts_s = start_s if isinstance(start_s, list) else [start_s] * angles
    if not isinstance(angles_rad, list) or not len(angles_rad) == len(starts_s) == angles:
        raise InputError(
            f"{origin}: with {angles} transmits, angle_rad must be a list of {angles}, and start_time_s a number "
            "or such a list."
        )
    return [
        Acquisition.parse({**values, "angle_rad": angle, "start_time_s": start}, origin)
        for angle, start in zip(angles_rad, starts_s, strict=True)
    ]


def least_steered(angles: Sequence[Frame]) -> Frame:
    """Of the angles of one frame, the one that is reconstructed."""
    return min(angles, key=lambda frame: abs(frame.acquisition.angle_rad))


@dataclass(frozen=True, eq=False)
class RecordedFrame:
    """A frame with what its recording holds beside it."""

    frame: Frame
    clip: str = ""
    """Frames of one clip show one scene, so they are not independent."""
    angles: tuple[Frame, ...] = ()
    """Every angle of a multi-angle acquisition, of which `frame` is the one nearest 0; otherwise empty."""
    target: Float[np.ndarray, "depth width"] | None = None
    target_mask: Shaped[np.ndarray, "depth width"] | None = None
    """0 or 1; for a one-way frame, the concentration from 0 to 1."""
    repeats: bool | None = None
    """Whether it repeated a frame received before; None where the recording does not say."""
    standing: "Standing | None" = None
    """What audits had shown when the daemon judged this frame."""
