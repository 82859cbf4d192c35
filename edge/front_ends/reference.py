"""The pictures that need no network: plain delay and sum, and the compound of many angles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float32

from ..acquisition import Frame, RecordedFrame
from ..errors import InputError
from .beamforming import DAS_WINDOW, Window, image_depth_m, plan_beamformer
from .levels import condition, log_scale, white_power
from .spec import DYNAMIC_RANGE_DB, IMAGE_SHAPE, FrontEndSpec

# Fewer angles make a picture hardly better than the one that it should judge.
FEWEST_REFERENCE_ANGLES = 3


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


def has_reference(recorded: RecordedFrame) -> bool:
    return recorded.target is not None or len(recorded.angles) >= FEWEST_REFERENCE_ANGLES


def reference_image(
    recorded: RecordedFrame, spec: FrontEndSpec, z_m: tuple[float, float]
) -> Float32[np.ndarray, "depth width"]:
    """What a frame should look like between the depths `z_m`: its target, or else the compound of its angles."""
    name = f"Frame {recorded.frame.frame_id} of {recorded.clip}"
    for given in (recorded.target, recorded.target_mask):
        if given is not None and given.shape != spec.image_shape:
            raise InputError(
                f"{name} has a target of shape {given.shape}; the network's image is {spec.image_shape}."
            )
    if recorded.target is not None:
        return recorded.target
    if not has_reference(recorded):
        raise InputError(
            f"{name} has no reference. Pass --targets, or use recordings with {FEWEST_REFERENCE_ANGLES} or more angles."
        )
    angles = [
        replace(frame, acquisition=frame.acquisition.model_copy(update={"depth_m": z_m}))
        for frame in recorded.angles
    ]
    return compound(angles, spec.image_shape, spec.dynamic_range_db)
