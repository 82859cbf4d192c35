"""The pictures that need no network: plain delay and sum, and the compound of many angles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self, cast

import numpy as np
from jaxtyping import Float32

from ..acquisition import Frame, least_steered
from ..choices import Lighting
from .beamforming import DAS_WINDOW, Beamformer, Window, image_depth_m, plan_beamformer
from .levels import condition, log_scale, white_power
from .lighting import Illumination, illumination
from .spec import DYNAMIC_RANGE_DB, IMAGE_SHAPE

_KEPT_ANGLES = 128


@dataclass(frozen=True, eq=False)
class Compound:
    """The complex images of several angles, summed up. Their samples are single precision, on one scale."""

    frames: Sequence[Frame]
    x_m: tuple[float, float]
    z_m: tuple[float, float]
    power: Float32[np.ndarray, "depth width"]
    """Of their mean."""
    mean_power: Float32[np.ndarray, "depth width"]
    straight_power: Float32[np.ndarray, "depth width"]
    """Of the angle nearest 0 alone."""

    @classmethod
    def of(
        cls,
        frames: Sequence[Frame],
        z_m: tuple[float, float],
        image_shape: tuple[int, int],
        window: Window = DAS_WINDOW,
    ) -> Self:
        straight, windows = least_steered(frames), np.array([window], np.float32)
        beamformer = beamformer_of(straight, z_m, image_shape)
        total = beamformer(straight.samples, windows)[0]
        squares = np.square(total)
        straight_power = beamformer.pixel_power(squares.sum(axis=(1, 2)))
        for frame in frames:
            if frame is not straight:
                sums = beamformer_of(frame, z_m, image_shape)(frame.samples, windows)[0]
                total += sums
                squares += np.square(sums)
        power, mean_power = (
            beamformer.pixel_power(each.sum(axis=(1, 2)))
            for each in (np.square(total / len(frames)), squares / len(frames))
        )
        return cls(frames, beamformer.x_m, z_m, power, mean_power, straight_power)

    @property
    def illumination(self) -> Illumination:
        settings = tuple(frame.acquisition for frame in self.frames)
        return illumination(settings, self.frames[0].samples.shape, self.x_m, self.z_m, self.power.shape)

    def image(
        self, dynamic_range_db: float, lighting: Lighting, white: float | None = None
    ) -> Float32[np.ndarray, "depth width"]:
        """By default on the grey scale of the angle nearest 0."""
        is_relit = lighting == "even" and len(self.frames) > 1
        power = self.power * self.illumination.gain if is_relit else self.power
        return log_scale(power, white or white_power(self.straight_power), dynamic_range_db).clip(0, 1)


def beamformer_of(frame: Frame, z_m: tuple[float, float], image_shape: tuple[int, int]) -> Beamformer:
    return _kept_beamformer(
        frame.acquisition.model_copy(update={"depth_m": z_m}), frame.samples.shape, image_shape
    )


# Planning takes as long as beamforming, and a scanner sends the same angles again and again.
_kept_beamformer = cast(Callable[..., Beamformer], lru_cache(maxsize=_KEPT_ANGLES)(plan_beamformer))


def conditioned_together(frames: Sequence[Frame]) -> list[Frame]:
    """So that the angles keep their relative gain."""
    parts = np.hsplit(condition(np.hstack([frame.samples for frame in frames])), len(frames))
    return [
        replace(frame, samples=np.ascontiguousarray(part)) for part, frame in zip(parts, frames, strict=True)
    ]


def compound(
    frames: Sequence[Frame],
    image_shape: tuple[int, int] = IMAGE_SHAPE,
    dynamic_range_db: float = DYNAMIC_RANGE_DB,
    lighting: Lighting = "even",
) -> Float32[np.ndarray, "depth width"]:
    """The compounded image, with the extent and the grey scale of the frame nearest 0 degrees. It is not judged."""
    straight = least_steered(frames)
    z_m = image_depth_m(straight.acquisition, len(straight.samples))
    return Compound.of(conditioned_together(frames), z_m, image_shape).image(dynamic_range_db, lighting)


def compound_power(
    frames: Sequence[Frame],
    z_m: tuple[float, float],
    image_shape: tuple[int, int],
    window: Window = DAS_WINDOW,
) -> Float32[np.ndarray, "depth width"]:
    return Compound.of(frames, z_m, image_shape, window).power


def das_image(
    frame: Frame, image_shape: tuple[int, int] = IMAGE_SHAPE
) -> tuple[Float32[np.ndarray, "depth width"], tuple[float, float], tuple[float, float]]:
    """The plain picture of one frame, and its first and last x and z in metres."""
    samples, elements = frame.samples.shape
    half_m = float(frame.acquisition.element_x_m(elements)[-1])
    return compound([frame], image_shape), (-half_m, half_m), image_depth_m(frame.acquisition, samples)
