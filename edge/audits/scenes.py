"""Tells whether two pictures show one scene: under other noise, as another type, or with the probe slid a little.

A picture's signature is the fine pattern of its spectrum's magnitude, one bit a frequency. That follows the speckle,
does not move when the picture does, and has no phase from which a picture could be made again.
"""

import numpy as np
import scipy.fft
import scipy.ndimage
from jaxtyping import Float, UInt8

Signature = UInt8[np.ndarray, " bytes"]
# Unrelated pictures are 0 alike, give or take 0.03. This is reached when the probe slides by a quarter of its width.
SAME_SCENE = 0.25
# In cycles a picture. Below lies the anatomy, which many scenes share; above, what the pixels do not resolve.
_LOWEST_CYCLES, _HIGHEST_CYCLES = 6, 32
_NEIGHBOURS = 7


def signature(image: Float[np.ndarray, "depth width"]) -> Signature:
    # The root of the echoes' amplitude: in the logarithm, the noise in dark parts would weigh as much as tissue.
    values = 10 ** (1.5 * image.astype(np.float32))
    values -= scipy.ndimage.uniform_filter(values, _NEIGHBOURS)
    depth, width = image.shape
    magnitude = np.abs(np.asarray(scipy.fft.fft2(values * np.outer(np.hanning(depth), np.hanning(width)))))
    above = magnitude > scipy.ndimage.uniform_filter(magnitude, _NEIGHBOURS, mode="wrap")
    down, across = np.arange(depth // 2)[:, None], np.abs(scipy.fft.fftfreq(width, 1 / width))
    cycles = np.maximum(down, across)
    return np.packbits(above[: depth // 2][(cycles >= _LOWEST_CYCLES) & (cycles < _HIGHEST_CYCLES)])


def likeness(known: UInt8[np.ndarray, "scenes bytes"], new: Signature) -> Float[np.ndarray, " scenes"]:
    return 1 - np.bitwise_count(known ^ new).mean(axis=1) / 4


class Scenes:
    """Numbers scenes from 0 as they first appear. Each is known by its first picture."""

    def __init__(self, remembered: int | None = None) -> None:
        """With `remembered`, only the latest so many are known again."""
        self._remembered = remembered
        self.signatures = np.empty((0, 0), np.uint8)
        self.count = 0

    def number(self, new: Signature) -> int:
        known = self.signatures.reshape(len(self.signatures), len(new))
        if len(known) and (alike := likeness(known, new)).max() > SAME_SCENE:
            return self.count - len(known) + int(alike.argmax())
        self.signatures = np.vstack([known, new])[-(self._remembered or 0) :]
        self.count += 1
        return self.count - 1
