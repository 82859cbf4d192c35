"""Makes a frame's reference, and says when its angles do not deserve the name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32

from ..acquisition import Acquisition, Frame, RecordedFrame, least_steered
from ..choices import Lighting
from ..errors import FrameRejected, InputError
from ..front_ends.levels import require_usable
from ..front_ends.reference import Compound, conditioned_together
from ..front_ends.spec import FrontEndSpec
from ..result import Reason
from .focus import BestFocus, Patch, compound_agreement, telling_angles
from .standing import OUT_OF_FOCUS

FEWEST_ANGLES = 3
# The angles' standard deviation, under which their compound is nearer to plain DAS than to a wide compound.
NARROWEST_SPREAD_RAD = math.radians(4.4)
LEAST_AGREEMENT = 0.5
MOST_SPEED_ERROR = 0.025
MOST_START_ERROR_PERIODS = 8.0
# The pulse and the lens leave the depth of focus this uncertain, which matters in a shallow picture.
_DEPTH_DOUBT_WAVELENGTHS = 0.15
# Angles with nothing in common are up to 0.15 alike, at the best of all trials.
_LEAST_LIKENESS = 0.3
_CLEARLY_MORE_ALIKE = 0.01
_WEAKEST_ANGLE_DB = 12.0


@dataclass(frozen=True, eq=False)
class Reference:
    """What a frame should look like; or, with no image, why that is unknown."""

    image: Float32[np.ndarray, "depth width"] | None = None
    reasons: tuple[Reason, ...] = ()
    angle_coherence: float | None = None
    focusing_sound_speed_m_s: float | None = None

    def error_of(self, image: Float[np.ndarray, "depth width"] | None) -> float | None:
        """The mean absolute error."""
        return None if image is None or self.image is None else float(np.abs(image - self.image).mean())


def reference_of(
    recorded: RecordedFrame, spec: FrontEndSpec, lighting: Lighting, z_m: tuple[float, float]
) -> Reference:
    """The frame's target, or else the compound of its angles, between the depths `z_m`."""
    for given in (recorded.target, recorded.target_mask):
        if given is not None and given.shape != spec.image_shape:
            raise InputError(
                f"Frame {recorded.frame.frame_id} of {recorded.clip} has a target of shape {given.shape}; the "
                f"network's image is {spec.image_shape}."
            )
    if recorded.target is not None:
        return Reference(recorded.target)
    return judged_compound(recorded.angles, spec, lighting, z_m)


def judged_compound(
    angles: Sequence[Frame], spec: FrontEndSpec, lighting: Lighting, z_m: tuple[float, float]
) -> Reference:
    angles_rad = [frame.acquisition.angle_rad for frame in angles]
    if len(set(angles_rad)) < FEWEST_ANGLES:
        text = f"A reference needs --targets, or {FEWEST_ANGLES} or more angles of one scene."
        return Reference(reasons=(Reason("too_few_angles", text),))
    try:
        frames = usable_together(angles)
        compound = Compound.of(frames, z_m, spec.image_shape)
    except FrameRejected as rejection:
        return Reference(reasons=(Reason(rejection.code, str(rejection)),))
    coherence, agreement = compound_agreement(compound)
    stated, reasons, speed_m_s = least_steered(frames).acquisition, [], None
    if np.std(angles_rad) < NARROWEST_SPREAD_RAD:
        lowest, highest = np.degrees([min(angles_rad), max(angles_rad)])
        text = (
            f"Angles from {lowest:.3g} to {highest:.3g} degrees are too narrow a span to be better than one angle. "
            "Steer to 8 degrees or more on each side."
        )
        reasons.append(Reason("narrow_span", text))
        mend = None
    else:
        patch = Patch.of(
            [frames[index] for index in telling_angles([each.acquisition for each in frames])], z_m
        )
        best = patch.best_focus()
        mend = _mend(best, stated, float(patch.band_depths_wavelengths.mean()))
        if best.likeness_by_speed >= _LEAST_LIKENESS:
            speed_m_s = best.speed_ratio * stated.sound_speed_m_s
    if mend is None and agreement < LEAST_AGREEMENT:
        mend = (
            f"The angles do not add up: their coherence is {coherence:.2f}, and chance is {1 / len(frames):.2f}. "
            "Hold the probe still on tissue while they are acquired. If that does not help, check the order of the "
            "elements, the sign of angle_rad, and each angle's start_time_s."
        )
    if mend:
        reasons.append(Reason(OUT_OF_FOCUS, mend))
    image = None if reasons else compound.image(spec.dynamic_range_db, lighting)
    return Reference(image, tuple(reasons), coherence, speed_m_s)


def usable_together(angles: Sequence[Frame]) -> list[Frame]:
    for frame in angles:
        require_usable(frame.samples)
    frames = conditioned_together(angles)
    levels_db = 10 * np.log10([np.vdot(frame.samples, frame.samples).real + 1e-30 for frame in frames])
    if np.ptp(levels_db) > _WEAKEST_ANGLE_DB:
        raise FrameRejected(
            "uneven_angles",
            f"The echoes at {frames[levels_db.argmin()].acquisition.angle_rad:.3g} rad are {np.ptp(levels_db):.0f} dB "
            "weaker than another angle's. Acquire all angles with one voltage and gain.",
        )
    return frames


def _mend(best: BestFocus, stated: Acquisition, depth_wavelengths: float) -> str | None:
    """The setting to try, if the angles agree best far from the stated ones."""
    if max(best.likeness_by_speed, best.likeness_by_start) < _LEAST_LIKENESS:
        return None
    speed_is_off = abs(best.speed_ratio - 1) > MOST_SPEED_ERROR + _DEPTH_DOUBT_WAVELENGTHS / depth_wavelengths
    start_fits_better = best.likeness_by_start > best.likeness_by_speed + _CLEARLY_MORE_ALIKE
    if start_fits_better and (speed_is_off or abs(best.start_shift_periods) > MOST_START_ERROR_PERIODS):
        shift_s = best.start_shift_periods / stated.center_frequency_hz
        return (
            f"The angles agree best with every start time {abs(best.start_shift_periods):.0f} periods "
            f"{'later' if shift_s > 0 else 'earlier'}. Try start_time_s = {stated.start_time_s + shift_s:.3g} for the "
            "angle nearest 0, and hold the probe still."
        )
    if speed_is_off:
        ratio = best.speed_ratio
        return (
            f"The angles agree best {abs(ratio - 1):.1%} away from the stated sound speed. Try sound_speed_m_s = "
            f"{ratio * stated.sound_speed_m_s:.0f}; or pitch_m = {stated.pitch_m / ratio:.3g}, or "
            f"sampling_frequency_hz = {stated.sampling_frequency_hz / ratio:.3g}, which act alike."
        )
    return None
