"""Photoacoustic scenes: skin and vessels that a laser pulse turns into sources of sound."""

import numpy as np
import scipy.ndimage
from jaxtyping import Float32
from PIL import Image, ImageDraw

from ..edge.acquisition import Acquisition, Frame, RecordedFrame
from ..edge.front_ends.beamforming import image_depth_m
from ..edge.front_ends.levels import log_scale
from ..edge.front_ends.spec import DYNAMIC_RANGE_DB
from .acoustics import Physics, Scatterers, echoes
from .receiver import Receiver

# Sources this close together radiate as a continuous absorber would.
_SOURCES_PER_WAVELENGTH = 3.5


def _concentration(rng: np.random.Generator, shape: tuple[int, int]) -> Float32[np.ndarray, "rows columns"]:
    """Against the frame's strongest absorber, since a recording does not say how bright the laser was."""
    rows, columns = shape
    canvas = Image.new("F", (columns, rows))
    pen, size = ImageDraw.Draw(canvas), min(shape)
    if rng.random() < 0.5:
        skin = [(x, rows * rng.uniform(0.03, 0.09)) for x in (0, columns)]
        pen.line(skin, rng.uniform(0.2, 0.6), max(round(0.008 * size), 1))
    for _ in range(rng.integers(1, 16)):
        x, z, strength = rng.uniform(0, columns), rows * rng.uniform(0.12, 0.9), rng.uniform(0.4, 1)
        radius = max(size * rng.uniform(0.004, 0.02), 1)
        if rng.random() < 0.5:
            pen.ellipse((x - radius, z - radius, x + radius, z + radius), strength)
        else:
            heading = rng.normal(0, 0.3) + np.cumsum(rng.normal(0, 0.1, rng.integers(4, 24)))
            course = x + 1j * z + rng.choice((-1, 1)) * np.cumsum(0.02 * size * np.exp(1j * heading))
            pen.line([(point.real, point.imag) for point in course], strength, round(radius), "curve")
    vessels = scipy.ndimage.gaussian_filter(np.asarray(canvas), 0.7)
    if not vessels.any():  # A lone vessel at the side can leave the image with its first step.
        return _concentration(rng, shape)
    return np.maximum(vessels / vessels.max(), np.float32(10 ** rng.uniform(-2.3, -1.2)))


def photoacoustic_frame(
    rng: np.random.Generator, acquisition: Acquisition, shape: tuple[int, int], image_shape: tuple[int, int]
) -> RecordedFrame:
    """The target is the initial pressure in dB, and the mask is the concentration."""
    half_m = float(acquisition.element_x_m(shape[1])[-1])
    near_m, far_m = image_depth_m(acquisition, shape[0])
    step_m = acquisition.wavelength_m / _SOURCES_PER_WAVELENGTH
    x_m, z_m = np.meshgrid(np.arange(-half_m, half_m, step_m), np.arange(near_m + step_m / 2, far_m, step_m))
    concentration = _concentration(rng, (len(x_m), x_m.shape[1]))
    light = 10 ** (-rng.uniform(4, 24) / 20 * z_m / far_m) * np.exp(
        -rng.uniform(0, 0.7) * (x_m / half_m) ** 2
    )
    pressure = concentration * light
    # An even absorber sounds only from its edges. Real ones are grainy, and the background most of all.
    grain = 1 + rng.standard_normal(x_m.shape) * np.where(concentration > concentration.min(), 0.3, 1.5)
    sources = Scatterers(x_m.ravel(), z_m.ravel(), (pressure * grain).ravel())
    physics = Physics(acquisition.center_frequency_hz, bandwidth=0.85, attenuation_db_cm_mhz=0.3)
    # What a source sends out is the rate of change of its pressure.
    heard = np.gradient(echoes(sources, acquisition, shape, physics, [0.0])[0], axis=0)
    samples, _ = Receiver(snr_db=rng.uniform(12, 35)).digitise(rng, heard, acquisition, physics)

    def as_pixels(values: np.ndarray) -> np.ndarray:
        image = Image.fromarray(values.astype(np.float32))
        return np.asarray(image.resize((image_shape[1], image_shape[0]), Image.Resampling.BILINEAR))

    power = np.square(as_pixels(pressure))
    target = log_scale(power, float(power.max()), DYNAMIC_RANGE_DB).clip(0, 1)
    return RecordedFrame(Frame(samples, acquisition), target=target, target_mask=as_pixels(concentration))
