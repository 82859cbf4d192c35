"""Everything about a front end that follows from the settings alone, worked out once for all their frames."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex64, Float32, Shaped

from ..acquisition import Acquisition, Frame
from ..choices import FrontEndKind
from ..errors import FrameRejected
from ..schema import once_per_settings
from . import features
from .baseband import baseband_image, baseband_mixer
from .beamforming import Beamformer, image_depth_m, plan_beamformer
from .levels import condition, log_scale, single_precision, white_power
from .resampling import Resampler
from .spec import FrontEndSpec
from .trained_axis import iq_resampler, require_same_probe, rf_resampler

FEWEST_SAMPLES = 32
FEWEST_ELEMENTS = 16


class FrontEndOutput(NamedTuple):
    network_input: Float32[np.ndarray, "channels rows columns"]
    das: Float32[np.ndarray, "depth width"]


@dataclass(frozen=True, eq=False)
class FrontEndPlan:
    spec: FrontEndSpec
    beamformer: Beamformer
    windows: Float32[np.ndarray, "windows 3"]
    geometry: Float32[np.ndarray, "6 depth width"] | None = None
    """For `focused`."""
    trained_axis: Resampler | None = None
    """For `iq`, which applies it to the conditioned samples, and `rf`, which applies it to the raw ones."""
    mixer: Complex64[np.ndarray, " rows"] | None = None
    """For `das-iq`."""

    @property
    def x_m(self) -> tuple[float, float]:
        return self.beamformer.x_m

    @property
    def z_m(self) -> tuple[float, float]:
        return self.beamformer.z_m

    def run(self, samples: Shaped[np.ndarray, "samples elements"]) -> FrontEndOutput:
        """The front end on the CPU, from samples as the scanner sent them."""
        conditioned = condition(samples)
        sums, incoherent = self.beamformer(conditioned, self.windows)
        if self.geometry is not None:
            channels = features.focused_input(sums, incoherent, self.geometry, self.spec.dynamic_range_db)
            return FrontEndOutput(channels, channels[features.DAS].clip(0, 1))
        power = self.beamformer.pixel_power(np.square(sums).sum(axis=(1, 2)))
        white = white_power(power)
        das = log_scale(power, white, self.spec.dynamic_range_db).clip(0, 1)
        if self.mixer is not None:
            return FrontEndOutput(baseband_image(self.beamformer, sums, self.mixer, white), das)
        if self.trained_axis is None:
            return FrontEndOutput(das[None].copy(), das)
        rows = self.trained_axis(conditioned if self.spec.kind == "iq" else single_precision(samples)).T
        return FrontEndOutput(
            np.array([np.real(rows), np.imag(rows)][: input_shape(self.spec)[0]], order="C"), das
        )


def input_shape(spec: FrontEndSpec) -> tuple[int, int, int]:
    """Channels, rows and columns of the network's input."""
    if (trained := spec.trained_on) is None:
        return {"focused": features.CHANNELS, "das": 1, "das-iq": 2}[spec.kind], *spec.image_shape
    if spec.kind == "iq":
        return 2, spec.image_shape[0], trained.elements
    return 2 if trained.acquisition.demodulation_frequency_hz else 1, trained.samples, trained.elements


@once_per_settings
def plan_front_end(
    spec: FrontEndSpec, acquisition: Acquisition, shape: tuple[int, int], is_complex: bool
) -> FrontEndPlan:
    """Raises FrameRejected for frames that this front end cannot take."""
    if len(shape) != 2 or shape[0] < FEWEST_SAMPLES or shape[1] < FEWEST_ELEMENTS:
        raise FrameRejected(
            "unsupported_settings",
            f"A frame is [samples, elements], at least [{FEWEST_SAMPLES}, {FEWEST_ELEMENTS}]; got {list(shape)}.",
        )
    if is_complex != bool(acquisition.demodulation_frequency_hz):
        raise FrameRejected(
            "unsupported_settings",
            "The samples are complex, so demodulation_frequency_hz must give their mixing frequency."
            if is_complex
            else "The samples are real, so demodulation_frequency_hz must be 0. Send IQ as complex64.",
        )
    if acquisition.one_way != spec.takes_one_way:
        got, known = (
            ("photoacoustic", "pulse-echo") if acquisition.one_way else ("pulse-echo", "photoacoustic")
        )
        raise FrameRejected(
            "wrong_settings_for_bundle",
            f"The frame is {got}, and this bundle was trained for {known} frames. Check one_way and the bundle.",
        )
    if (trained := spec.trained_on) is None:
        beamformer = plan_beamformer(acquisition, shape, spec.image_shape)
        if spec.kind != "focused":
            mixer = baseband_mixer(beamformer) if spec.kind == "das-iq" else None
            return FrontEndPlan(spec, beamformer, features.WINDOWS[:1], mixer=mixer)
        geometry = features.geometry(beamformer, acquisition, spec.image_shape[0])
        return FrontEndPlan(spec, beamformer, features.WINDOWS, geometry=geometry)
    require_same_probe(trained, acquisition, shape)
    if spec.kind == "iq":
        trained_axis = iq_resampler(trained, acquisition, shape[0], spec.image_shape[0])
    else:
        trained_axis = rf_resampler(trained, acquisition, shape[0])
    shown = acquisition.model_copy(update={"depth_m": image_depth_m(trained.acquisition, trained.samples)})
    beamformer = plan_beamformer(shown, shape, spec.image_shape)
    return FrontEndPlan(spec, beamformer, features.WINDOWS[:1], trained_axis=trained_axis)


def network_input(
    frame: Frame, front_end: FrontEndSpec | FrontEndKind, **settings: Any
) -> Float32[np.ndarray, "channels rows columns"]:
    """What a network gets for this frame when it is served. With a kind, `settings` are FrontEndSpec's."""
    if isinstance(front_end, str):
        front_end = FrontEndSpec.like(frame, front_end, **settings)
    elif settings:
        raise TypeError("a FrontEndSpec already holds its settings")
    samples = frame.samples
    plan = plan_front_end(front_end, frame.acquisition, samples.shape, np.iscomplexobj(samples))
    return plan.run(samples).network_input
