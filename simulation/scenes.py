"""Whole scenes: a probe, a phantom, the recorded frame, and the image and mask that it should give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage
import scipy.signal

from ..edge.acquisition import Acquisition, Frame, RecordedFrame
from ..edge.choices import Lighting, SceneKind
from ..edge.front_ends.beamforming import image_depth_m
from ..edge.front_ends.levels import white_power
from ..edge.front_ends.reference import Compound, compound_power
from ..edge.front_ends.spec import DYNAMIC_RANGE_DB, IMAGE_SHAPE
from ..edge.schema import Schema
from .acoustics import Physics, echoes
from .photoacoustic import photoacoustic_frame
from .receiver import Receiver, varied_receiver
from .tissue import Blob, Phantom, Region, even_tissue, varied_tissue

SOURCE = "sonoedge-simulator"
COMPOUND_ANGLES_RAD = tuple(np.radians(np.arange(-10, 11) * 1.6).tolist())

# The thesis does not publish its probe; this is a common 128-element linear array.
THESIS_ACQUISITION = Acquisition(sampling_frequency_hz=20.832e6, center_frequency_hz=5.208e6, pitch_m=0.3e-3)
THESIS_SHAPE = (1290, 128)


class Setup(Schema):
    """The probe, the record and the image that all scenes of a `thesis` or `photoacoustic` set share."""

    HASHED_IN_VERSION_1 = ("acquisition", "shape", "image_shape")

    acquisition: Acquisition
    shape: tuple[int, int]
    image_shape: tuple[int, int]


SETUPS = {
    "thesis": Setup(acquisition=THESIS_ACQUISITION, shape=THESIS_SHAPE, image_shape=IMAGE_SHAPE),
    # Sampled so that the image is as deep as the array is wide.
    "photoacoustic": Setup(
        acquisition=THESIS_ACQUISITION.model_copy(update={"sampling_frequency_hz": 31.25e6, "one_way": True}),
        shape=(790, 128),
        image_shape=(256, 256),
    ),
}


@dataclass(frozen=True, eq=False)
class Scene:
    acquisition: Acquisition
    shape: tuple[int, int]
    physics: Physics
    receiver: Receiver
    phantom: Phantom

    def record(
        self,
        rng: np.random.Generator,
        target_angles_rad: tuple[float, ...] = (),
        image_shape: tuple[int, int] = IMAGE_SHAPE,
        lighting: Lighting = "even",
    ) -> RecordedFrame:
        """One frame. Its target compounds noise-free echoes of `target_angles_rad`, if there are any."""
        acquisition = self.acquisition
        angles_rad = list(dict.fromkeys((acquisition.angle_rad, *target_angles_rad)))
        clean = echoes(self.phantom.scatterers, acquisition, self.shape, self.physics, angles_rad)
        samples, gain = self.receiver.digitise(rng, clean[0], acquisition, self.physics)
        frame = Frame(samples, acquisition, source=SOURCE)
        if not target_angles_rad:
            return RecordedFrame(frame)

        depth_m = image_depth_m(acquisition, len(samples))
        white = white_power(
            compound_power([replace(frame, samples=samples.astype(np.float32))], depth_m, image_shape)
        )
        steered = [
            Frame(clean[angles_rad.index(angle)] * gain, acquisition.model_copy(update={"angle_rad": angle}))
            for angle in target_angles_rad
        ]
        target = Compound.of(steered, depth_m, image_shape).image(DYNAMIC_RANGE_DB, lighting, white)
        half_m = acquisition.element_x_m(self.shape[1])[-1]
        mask = self.phantom.mask(
            np.linspace(-half_m, half_m, image_shape[1]), np.linspace(*depth_m, image_shape[0])
        )
        return RecordedFrame(frame, target=target, target_mask=mask)

    def record_angles(self, rng: np.random.Generator, angles_rad: Sequence[float]) -> tuple[Frame, ...]:
        """An audit: each angle under its own noise, and all at one gain."""
        settings = [self.acquisition.model_copy(update={"angle_rad": float(angle)}) for angle in angles_rad]
        clean = echoes(self.phantom.scatterers, self.acquisition, self.shape, self.physics, angles_rad)
        # Side by side, the angles are digitised as one wide frame.
        receiver = replace(
            self.receiver, element_gain=np.resize(self.receiver.element_gain, clean[:, 0].size)
        )
        samples, _ = receiver.digitise(rng, np.hstack(list(clean)), self.acquisition, self.physics)
        shots = np.hsplit(samples, len(settings))
        return tuple(
            Frame(shot.copy(), each, source=SOURCE) for shot, each in zip(shots, settings, strict=True)
        )


def region_of(acquisition: Acquisition, shape: tuple[int, int]) -> Region:
    return Region(
        float(acquisition.element_x_m(shape[1])[-1]),
        *image_depth_m(acquisition, shape[0]),
        acquisition.recorded_depth_m(shape[0])[1],
        acquisition.wavelength_m,
    )


def _varied_settings(rng: np.random.Generator) -> tuple[Acquisition, tuple[int, int]]:
    elements = int(rng.choice((64, 96, 128, 192, 256), p=(0.1, 0.08, 0.6, 0.17, 0.05)))
    center_hz, speed_m_s = float(np.exp(rng.uniform(np.log(2e6), np.log(18e6)))), rng.uniform(1450, 1600)
    wavelength_m = speed_m_s / center_hz
    samples_per_period = rng.choice((4, rng.uniform(3, 10), 4 / 3), p=(0.5, 0.42, 0.08))
    start_periods = rng.choice((0, rng.uniform(-25, 0), rng.uniform(0, 70)), p=(0.5, 0.2, 0.3))
    span_wavelengths = float(np.exp(rng.uniform(np.log(80), np.log(320))))
    acquisition = Acquisition(
        sampling_frequency_hz=samples_per_period * center_hz,
        center_frequency_hz=center_hz,
        pitch_m=rng.uniform(0.5, min(1.5, 220 / elements)) * wavelength_m,
        sound_speed_m_s=speed_m_s,
        start_time_s=start_periods / center_hz,
        angle_rad=float(rng.choice(COMPOUND_ANGLES_RAD)) if rng.random() < 0.1 else 0.0,
    )
    samples = int(2 * span_wavelengths * samples_per_period)
    if rng.random() < 0.25:
        near_m, far_m = acquisition.recorded_depth_m(samples)
        cut = (far_m - near_m) * rng.uniform(0, 0.25, 2)
        acquisition = acquisition.model_copy(
            update={"depth_m": (float(near_m + cut[0]), float(far_m - cut[1]))}
        )
    return acquisition, (samples, elements)


def tissue_scene(rng: np.random.Generator) -> Scene:
    acquisition, shape = _varied_settings(rng)
    center_hz = acquisition.center_frequency_hz
    region = region_of(acquisition, shape)
    # A scanner that samples under twice its frequency has filtered the band to fit.
    band_pass = acquisition.sampling_frequency_hz < 2 * center_hz
    # Nobody records deeper than echoes return from: at most 45 dB are lost on the longest way.
    strongest = 45 / (200 * region.recorded_far_m * center_hz / 1e6)
    screen = scipy.ndimage.gaussian_filter1d(rng.standard_normal(shape[1]), rng.uniform(2, 10))
    physics = Physics(
        pulse_frequency_hz=center_hz * (rng.uniform(0.95, 1.05) if band_pass else rng.uniform(0.75, 1.05)),
        bandwidth=rng.uniform(0.25, 0.4) if band_pass else rng.uniform(0.45, 0.85),
        attenuation_db_cm_mhz=rng.uniform(0.1, 1) * min(0.8, strongest),
        fill=rng.uniform(0.8, 0.97),
        obliquity=rng.uniform(1, 4),
        aberration_s=screen / screen.std() * rng.uniform(0, 0.05) / center_hz,
    )
    return Scene(acquisition, shape, physics, varied_receiver(rng, shape), varied_tissue(rng, region))


def cyst_scene(rng: np.random.Generator, acquisition: Acquisition, shape: tuple[int, int]) -> Scene:
    """One round cyst in even tissue; at the thesis's settings, of radius 2 to 8 mm."""
    region = region_of(acquisition, shape)
    radius_m = rng.uniform(2, 8) / 38.1 * min(2 * region.half_width_m, region.far_m - region.near_m)
    phantom = even_tissue(rng, region, (Blob(*region.place(rng, radius_m), radius_m),))
    physics = Physics(acquisition.center_frequency_hz, attenuation_db_cm_mhz=0.3)
    return Scene(acquisition, shape, physics, Receiver(snr_db=30), phantom)


def simulate_scene(
    kind: SceneKind, seed: int | tuple[int, ...], setup: Setup | None = None, lighting: Lighting = "even"
) -> RecordedFrame:
    """A frame with its target and mask. The thesis's target is its own angle; `tissue` compounds 21."""
    rng = np.random.default_rng(seed)
    if kind == "tissue":
        return tissue_scene(rng).record(rng, COMPOUND_ANGLES_RAD, lighting=lighting)
    setup = setup or SETUPS[kind]
    if kind == "thesis":
        scene = cyst_scene(rng, setup.acquisition, setup.shape)
        return scene.record(rng, (setup.acquisition.angle_rad,), setup.image_shape)
    recorded = photoacoustic_frame(rng, setup.acquisition, setup.shape, setup.image_shape)
    return replace(recorded, frame=replace(recorded.frame, source=SOURCE))


def simulate_like(
    acquisition: Acquisition, shape: tuple[int, int], seed: int, is_complex: bool = False
) -> Frame:
    """A cyst in tissue, or lit vessels if one way, as a scanner with these settings would record it."""
    rng = np.random.default_rng(seed)
    if acquisition.one_way and not is_complex:
        return replace(photoacoustic_frame(rng, acquisition, shape, IMAGE_SHAPE).frame, source=SOURCE)
    if not is_complex:
        return cyst_scene(rng, acquisition, shape).record(rng).frame
    rate_hz = acquisition.sampling_frequency_hz
    stride = int(np.ceil(4 * acquisition.center_frequency_hz / rate_hz))
    as_rf = acquisition.model_copy(
        update={"sampling_frequency_hz": stride * rate_hz, "demodulation_frequency_hz": 0}
    )
    rf = simulate_like(as_rf, (shape[0] * stride, shape[1]), seed).samples
    mixer = np.exp(-2j * np.pi * acquisition.demodulation_frequency_hz * np.arange(shape[0]) / rate_hz)
    iq = np.asarray(scipy.signal.hilbert(rf, axis=0))[::stride] * mixer[:, None]
    return Frame(iq.astype(np.complex64), acquisition, source=SOURCE)
