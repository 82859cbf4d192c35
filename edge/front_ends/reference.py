"""The pictures that need no network: plain delay and sum, and the compound of many angles."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32

from ..acquisition import Frame
from .beamforming import DAS_WINDOW, Window, image_depth_m, plan_beamformer
from .levels import condition, log_scale, white_power
from .spec import DYNAMIC_RANGE_DB, IMAGE_SHAPE


def compound_power(
    frames: Sequence[Frame],
    depth_m: tuple[float, float],
    image_shape: tuple[int, int],
    window: Window = DAS_WINDOW,
) -> Float32[np.ndarray, "depth width"]:
    """The power of the mean of the frames' complex images. Their samples are single precision, on one scale."""
    beamformers = [
        plan_beamformer(
            frame.acquisition.model_copy(update={"depth_m": depth_m}), frame.samples.shape, image_shape
        )
        for frame in frames
    ]
    windows = np.array([window], np.float32)
    total = sum(
        beamform(frame.samples, windows)[0] for beamform, frame in zip(beamformers, frames, strict=True)
    )
    return beamformers[0].pixel_power(np.square(total / np.float32(len(frames))).sum(axis=(1, 2)))


def compound(
    frames: Sequence[Frame],
    image_shape: tuple[int, int] = IMAGE_SHAPE,
    dynamic_range_db: float = DYNAMIC_RANGE_DB,
) -> Float32[np.ndarray, "depth width"]:
    """The compounded image, with the extent and the grey scale of the frame nearest 0 degrees."""
    # Conditioned together, so that the angles keep their relative gain.
    joined = condition(np.hstack([frame.samples for frame in frames]))
    parts = np.hsplit(joined, len(frames))
    scaled = [
        Frame(np.ascontiguousarray(part), frame.acquisition)
        for part, frame in zip(parts, frames, strict=True)
    ]
    straight = min(scaled, key=lambda frame: abs(frame.acquisition.angle_rad))
    depth_m = image_depth_m(straight.acquisition, len(straight.samples))
    white = white_power(compound_power([straight], depth_m, image_shape))
    return log_scale(compound_power(scaled, depth_m, image_shape), white, dynamic_range_db).clip(0, 1)


def das_image(
    frame: Frame, image_shape: tuple[int, int] = IMAGE_SHAPE
) -> tuple[Float32[np.ndarray, "depth width"], tuple[float, float], tuple[float, float]]:
    """The plain picture of one frame, and its first and last x and z in metres."""
    samples, elements = frame.samples.shape
    half_m = float(frame.acquisition.element_x_m(elements)[-1])
    return compound([frame], image_shape), (-half_m, half_m), image_depth_m(frame.acquisition, samples)
