"""Phantoms: where the scatterers are, how bright, and which regions are free of echoes."""

from dataclasses import dataclass

import numpy as np
import scipy.ndimage
from jaxtyping import Bool, Float

from .acoustics import Scatterers

# Enough for Rayleigh speckle, since positions are stratified and amplitudes Gaussian.
_SCATTERERS_PER_SQUARE_WAVELENGTH = 2.5
_SIDE_MARGIN_WAVELENGTHS = 8


@dataclass(frozen=True)
class Region:
    """What the image shows, and how deep the record reaches."""

    half_width_m: float
    near_m: float
    far_m: float
    recorded_far_m: float
    wavelength_m: float

    def place(self, rng: np.random.Generator, inset_m: float) -> tuple[float, float]:
        """A point in the image, `inset_m` from its sides where there is room, and clear of the probe's face."""
        x_m = max(self.half_width_m - inset_m, 0) * rng.uniform(-1, 1)
        top_m = max(self.near_m, 10 * self.wavelength_m) + inset_m
        bottom_m = top_m + max(0.95 * self.far_m - inset_m - top_m, 0)
        return x_m, rng.uniform(top_m, bottom_m)


@dataclass(frozen=True)
class Blob:
    """An ellipse with a gently uneven rim."""

    x_m: float
    z_m: float
    radius_m: float
    aspect: float = 1.0
    tilt_rad: float = 0.0
    ripple: float = 0.0

    def scaled_distance(self, x_m: np.ndarray, z_m: np.ndarray) -> np.ndarray:
        """Under 1 inside."""
        turned = ((x_m - self.x_m) + 1j * (z_m - self.z_m)) * np.exp(-1j * self.tilt_rad) / self.radius_m
        along, across = turned.real / self.aspect**0.5, turned.imag * self.aspect**0.5
        return np.hypot(along, across) / (1 + self.ripple * np.cos(3 * np.arctan2(across, along) + 1))


@dataclass(frozen=True, eq=False)
class Phantom:
    scatterers: Scatterers
    cysts: tuple[Blob, ...]

    def mask(
        self, x_m: Float[np.ndarray, " width"], z_m: Float[np.ndarray, " depth"]
    ) -> Bool[np.ndarray, "depth width"]:
        inside = np.zeros((len(z_m), len(x_m)), bool)
        for cyst in self.cysts:
            inside |= cyst.scaled_distance(x_m[None], z_m[:, None]) < 1
        return inside


def even_tissue(rng: np.random.Generator, region: Region, cysts: tuple[Blob, ...]) -> Phantom:
    return _assemble(rng, [_speckle(rng, region)], cysts)


def showcase(rng: np.random.Generator, region: Region) -> Phantom:
    """Two cysts, a bright lesion and a column of wires, for an image 40 mm wide and deep."""
    speckle = _speckle(rng, region)
    lesion = Blob(-8e-3, 34e-3, 4e-3).scaled_distance(speckle.x_m, speckle.z_m) < 1
    tissue = Scatterers(speckle.x_m, speckle.z_m, speckle.amplitude * np.where(lesion, 2.5, 1))
    wires = Scatterers(np.full(5, 1.5e-3), np.linspace(9e-3, 41e-3, 5), np.full(5, 22.0))
    return _assemble(
        rng, [tissue, wires], (Blob(-8e-3, 17e-3, 5e-3, 1.4, 0.4, 0.04), Blob(10e-3, 29e-3, 3.5e-3))
    )


def varied_tissue(rng: np.random.Generator, region: Region) -> Phantom:
    """From a plain phantom to layered muscle, with or without cysts and a vessel; now and then, things in water."""
    if (tank := rng.spawn(1)[0]).random() < 0.07:
        return _water_tank(tank, region)
    if rng.random() < 0.04:
        return _assemble(rng, [_points(rng, region, int(rng.integers(3, 80)), (0, 12))], ())
    speckle = _speckle(rng, region)
    x_m, z_m = speckle.x_m, speckle.z_m
    level_db = rng.uniform(0, 3) * _texture(rng, region, x_m, z_m, 25, 25)
    parts = []
    if rng.random() < 0.55:
        layers_db, parts = _layers(rng, region, x_m, z_m)
        level_db += layers_db
    for _ in range(rng.choice(3, p=(0.5, 0.3, 0.2))):
        lesion = _blob(rng, region, (4, 24))
        level_db += rng.choice((-1, 1)) * rng.uniform(3, 11) * (lesion.scaled_distance(x_m, z_m) < 1)
    if rng.random() < 0.5:
        parts.append(_points(rng, region, int(rng.integers(1, 14)), (14, rng.uniform(20, 40))))

    cysts = tuple(_blob(rng, region, (7, 27)) for _ in range(rng.choice(4, p=(0.25, 0.45, 0.2, 0.1))))
    if rng.random() < 0.2:
        vessel = _vessel(rng, region)
        across = vessel.scaled_distance(x_m, z_m)
        level_db += rng.uniform(0, 10) * (across < rng.uniform(1.1, 1.5))  # its wall
        cysts = (*cysts[:1], vessel)
    if not cysts and rng.random() < 0.35:
        level_db += _shadow_db(rng, region, x_m, z_m)
    return _assemble(rng, [Scatterers(x_m, z_m, speckle.amplitude * 10 ** (level_db / 20)), *parts], cysts)


def _water_tank(rng: np.random.Generator, region: Region) -> Phantom:
    """Pieces of tissue or rows of wires. The water around them has no echo, and is no cyst."""
    speckle = _speckle(rng, region)
    x_m, z_m, parts = speckle.x_m, speckle.z_m, []
    solid = np.zeros(len(x_m), bool)
    if rng.random() < 0.65:
        for _ in range(rng.integers(1, 3)):
            piece = _blob(rng, region, (10, 60))
            solid |= piece.scaled_distance(x_m, z_m) < rng.uniform(0.8, 1.8)
    else:
        for _ in range(rng.integers(2, 14)):
            center_m, depth_m = region.place(rng, 0)
            spacing_m = rng.uniform(0.7, 8) * region.wavelength_m
            along_m = np.arange(0, rng.uniform(0.1, 2) * region.half_width_m, spacing_m)
            along_m -= along_m.mean()
            tilt = rng.choice((0, rng.normal(0, 0.2)))
            amplitude = np.full(len(along_m), 10 ** (rng.uniform(0, 20) / 20))
            parts.append(Scatterers(center_m / 2 + along_m, depth_m + tilt * along_m, amplitude))
    haze = 10 ** (rng.uniform(-60, -20) / 20)
    return _assemble(rng, [Scatterers(x_m, z_m, speckle.amplitude * np.where(solid, 1, haze)), *parts], ())


def _assemble(rng: np.random.Generator, parts: list[Scatterers], cysts: tuple[Blob, ...]) -> Phantom:
    x_m, z_m, amplitude = np.concatenate([[part.x_m, part.z_m, part.amplitude] for part in parts], axis=1)
    keep = z_m > 0
    for cyst in cysts:
        keep &= cyst.scaled_distance(x_m, z_m) >= 1
    # Shuffled, since neighbours would wait on each other's writes to the same sample.
    order = rng.permutation(np.flatnonzero(keep))
    return Phantom(Scatterers(x_m[order], z_m[order], amplitude[order]), cysts)


def _speckle(rng: np.random.Generator, region: Region) -> Scatterers:
    cell_m = region.wavelength_m / _SCATTERERS_PER_SQUARE_WAVELENGTH**0.5
    half_m = region.half_width_m + _SIDE_MARGIN_WAVELENGTHS * region.wavelength_m
    depths_m = np.arange(region.wavelength_m, region.recorded_far_m + 4 * region.wavelength_m, cell_m)
    x_m, z_m = (axis.ravel() for axis in np.meshgrid(np.arange(-half_m, half_m, cell_m), depths_m))
    jitter_m = cell_m * rng.random((2, len(x_m)))
    return Scatterers(x_m + jitter_m[0], z_m + jitter_m[1], rng.standard_normal(len(x_m)))


def _texture(
    rng: np.random.Generator, region: Region, x_m: np.ndarray, z_m: np.ndarray, along: float, across: float
) -> np.ndarray:
    """A smooth field of unit spread, with grains of the given size in wavelengths."""
    grains = scipy.ndimage.zoom(rng.standard_normal((48, 16)), 4, mode="grid-wrap", grid_mode=True)
    position = np.array([z_m / across, x_m / along]) * (4 / region.wavelength_m)
    return scipy.ndimage.map_coordinates(grains, position, order=1, mode="grid-wrap")


def _blob(rng: np.random.Generator, region: Region, radius_wavelengths: tuple[float, float]) -> Blob:
    largest_m = 0.25 * min(2 * region.half_width_m, region.far_m - region.near_m)
    radius_m = min(rng.uniform(*radius_wavelengths) * region.wavelength_m, largest_m)
    if rng.random() < 0.4:
        return Blob(*region.place(rng, radius_m), radius_m)
    shape = (rng.uniform(1, 2.5), rng.normal(0, 0.6), rng.uniform(0, 0.1))
    return Blob(*region.place(rng, radius_m), radius_m, *shape)


def _vessel(rng: np.random.Generator, region: Region) -> Blob:
    """Seen lengthwise: an ellipse that is longer than the image is wide, or that leaves the plane within it."""
    radius_m = min(rng.uniform(3, 16) * region.wavelength_m, 0.12 * (region.far_m - region.near_m))
    half_length_m = max(region.half_width_m * np.exp(rng.uniform(-0.7, 2.5)), radius_m)
    x_m, z_m = region.place(rng, radius_m)
    return Blob(x_m / 2, z_m, (radius_m * half_length_m) ** 0.5, half_length_m / radius_m, rng.normal(0, 0.2))


def _points(
    rng: np.random.Generator, region: Region, count: int, level_db: tuple[float, float]
) -> Scatterers:
    x_m, z_m = np.array([region.place(rng, 0) for _ in range(count)]).T
    return Scatterers(x_m, z_m, 10 ** (rng.uniform(*level_db, count) / 20))


def _boundary_m(rng: np.random.Generator, region: Region, depth_m: float, x_m: np.ndarray) -> np.ndarray:
    across = x_m / region.half_width_m
    wave = rng.uniform(0, 4) * region.wavelength_m * np.sin(rng.uniform(1, 4) * across + rng.uniform(0, 7))
    return depth_m + rng.normal(0, 0.12) * x_m + wave


def _layers(
    rng: np.random.Generator, region: Region, x_m: np.ndarray, z_m: np.ndarray
) -> tuple[np.ndarray, list[Scatterers]]:
    """The level of layers, some of them fibrous, and the mirror-like sheets between them."""
    sheet_x_m = np.arange(x_m.min(), x_m.max(), region.wavelength_m / 4)
    level_db, sheets = np.zeros(len(x_m)), []
    for depth_m in np.sort(rng.uniform(0, region.far_m, rng.integers(1, 6))):
        sheet_z_m = _boundary_m(rng, region, depth_m, sheet_x_m)
        below_m = z_m - np.interp(x_m, sheet_x_m, sheet_z_m)
        inside = below_m > 0
        level_db[inside] = rng.uniform(-7, 5)
        if rng.random() < 0.5:
            slanted_m = z_m[inside] + rng.normal(0, 0.25) * x_m[inside]
            grain = (rng.uniform(10, 40), rng.uniform(1.2, 4))
            level_db[inside] += rng.uniform(2, 6) * _texture(rng, region, x_m[inside], slanted_m, *grain)
        if rng.random() < 0.6:
            level_db[inside & (below_m < rng.uniform(1, 6) * region.wavelength_m)] += rng.uniform(4, 16)
        if rng.random() < 0.6:
            sheet_db = rng.uniform(-6, 12) + 4 * _texture(rng, region, sheet_x_m, sheet_z_m, 12, 12)
            sheets.append(Scatterers(sheet_x_m, sheet_z_m, 10 ** (sheet_db / 20)))
    return level_db, sheets


def _shadow_db(rng: np.random.Generator, region: Region, x_m: np.ndarray, z_m: np.ndarray) -> np.ndarray:
    """The darkness behind bone or beyond a phantom's floor, which is no cyst."""
    depth_m = region.near_m + rng.uniform(0.4, 0.9) * (region.far_m - region.near_m)
    below = (z_m - _boundary_m(rng, region, depth_m, x_m)) / region.wavelength_m
    fade = np.clip(below / rng.uniform(3, 40), 0, 1)
    if rng.random() < 0.4:
        from_center = np.abs(x_m / region.half_width_m - rng.uniform(-1, 1))
        fade *= np.clip((rng.uniform(0.3, 0.9) - from_center) * 8, 0, 1)
    return rng.uniform(0, 14) * ((np.abs(below) < 2) & (fade > 0)) - rng.uniform(10, 35) * fade
