"""What the channel data say about their own health. No measure depends on gain or on a DC offset."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from .reductions import Reductions

_QUIET_SHARE = 0.08
# Under this share of the centre frequency lies the amplifiers' drift, which the front end removes.
_SLOW_DRIFT_RATIO = 0.12
# Elements' offsets and gains differ, so a rail is not quite the same value on each.
_RAIL_OF_PEAK = 0.8
# By how much one block's correlations may differ by chance.
_CHANCE_LIKENESS = 0.35
SNR_RANGE_DB = (-20.0, 80.0)
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class RfMeasures:
    element_db: Float[np.ndarray, " elements"]
    clipped_samples: float
    """The share of the samples that rest on a rail."""
    clipped_energy: float
    """Their share of the energy, which is large when a few bright echoes are cut."""
    snr_db: float
    """Of one element in the pass band, at the depth where it is at its median."""
    best_snr_db: float
    """The same at the best depth, beyond the reach of echoes inside the lens."""
    peak_over_noise_db: float
    """Of the strongest frequency, in the pass band or not."""
    coherence: float
    """The correlation of neighbouring elements; 0 for noise, and for elements that are no neighbours."""
    out_of_order: float
    """The share of the elements that are clearly more like one further along than like the next."""
    center_ratio: float
    """The echoes' mean frequency over the stated centre frequency."""
    outside_band: float
    """The share of the echoes' energy that the stated frequencies filter away."""


def measure(reduced: Reductions) -> RfMeasures:
    power, blocks = reduced.power + _TINY, reduced.blocks
    # Depths count by amplitude: by power, one bright echo would speak for all.
    shapes = power / np.sqrt(power.sum(axis=1, keepdims=True))
    # Noise is taken to be white, at the level of the quietest frequencies.
    quiet = np.argsort(shapes.sum(axis=0))[: math.ceil(_QUIET_SHARE * power.shape[1])]
    snr_db = _snr_by_depth_db(reduced, power, quiet)
    echo = np.maximum(shapes - 1.2 * shapes[:, quiet].mean(axis=1, keepdims=True), _TINY).sum(axis=0)
    echo[blocks.ratio < _SLOW_DRIFT_RATIO] = 0
    # A converter's tone at half the rate fills the bins around it, and the front end filters it away.
    echo[blocks.at_half_rate & ~blocks.in_band] = _TINY
    echo /= echo.sum()
    element_energy = reduced.energy.reshape(reduced.spectra.shape[2], -1).sum(axis=1, dtype=np.float64)
    clipped_samples, clipped_energy = _clipped_shares(reduced)
    return RfMeasures(
        element_db=10 * np.log10(element_energy + _TINY),
        clipped_samples=clipped_samples,
        clipped_energy=clipped_energy,
        snr_db=float(np.sort(snr_db)[(len(snr_db) - 1) // 2]),
        best_snr_db=float(snr_db[len(snr_db) // 5 :].max()),
        peak_over_noise_db=10 * math.log10(shapes.sum(axis=0).max() / shapes[:, quiet].sum(axis=0).mean()),
        coherence=_coherence(reduced.tiles),
        out_of_order=_out_of_order(reduced.likeness, len(power)),
        center_ratio=float(echo @ blocks.ratio),
        outside_band=float(echo[~blocks.in_band].sum()),
    )


def _clipped_shares(reduced: Reductions) -> tuple[float, float]:
    """Of the samples, and of the energy."""
    extremes, counts = reduced.extremes, reduced.at_extremes
    # Every column has extremes; a rail is one that repeats, near the frame's own.
    is_rail = (
        (counts > 1) & (extremes > 0) & (extremes >= _RAIL_OF_PEAK * extremes.max(axis=1, keepdims=True))
    )
    on_rail = np.where(is_rail, counts, 0)
    clipped_energy = (on_rail * extremes**2).sum() / (reduced.energy.sum() + _TINY)
    return float(on_rail.sum() / reduced.values), float(clipped_energy)


def _snr_by_depth_db(
    reduced: Reductions, power: Float[np.ndarray, "blocks bins"], quiet: Int[np.ndarray, " quiet"]
) -> Float[np.ndarray, " blocks"]:
    in_band, noise = reduced.blocks.in_band, power[:, quiet].mean(axis=1)
    if in_band.mean() > 1 - 2 * _QUIET_SHARE:
        noise *= 1 - _echo_share(reduced.tiles_within(np.isin(np.arange(len(in_band)), quiet)), reduced.tiles)
    lowest, highest = (10 ** (limit_db / 10) for limit_db in SNR_RANGE_DB)
    return 10 * np.log10(np.clip(power[:, in_band].mean(axis=1) / noise - 1, lowest, highest))


def _echo_share(quiet_tiles: np.ndarray, tiles: np.ndarray) -> Float[np.ndarray, " blocks"]:
    """In a tightly sampled record even the quietest frequencies hold echo: as much as they share its coherence."""
    strength = np.hypot(tiles[..., 0], tiles[..., 1]) + _TINY
    along = (quiet_tiles[..., :2] * tiles[..., :2]).sum(axis=-1) / strength
    quiet_coherence = along.sum(axis=1) / (quiet_tiles[..., 2].sum(axis=1) + _TINY)
    coherence = strength.sum(axis=1) / (tiles[..., 2].sum(axis=1) + _TINY)
    # The floor keeps chance from passing for echo where there is little coherence to share.
    return np.minimum(quiet_coherence / np.maximum(coherence, 0.2), 0.95)


def _coherence(tiles: np.ndarray) -> float:
    """Speckle is weakly but evenly correlated; a bright target strongly, with a phase that turns along the array."""
    cross, power, chance = tiles[..., 0] + 1j * tiles[..., 1], tiles[..., 2] + _TINY, tiles[..., 3]
    correlation = cross / power
    # The taper makes bins alike, which doubles what chance gives; the rest of the factor is margin.
    beyond_chance = np.mean(np.abs(correlation) ** 2 - 3 * chance / power**2)
    return max(float(abs(correlation.mean())), math.sqrt(max(beyond_chance, 0)))


def _out_of_order(likeness: Float[np.ndarray, "3 elements"], blocks: int) -> float:
    return float(np.mean(likeness[1:].max(axis=0) > likeness[0] + _CHANCE_LIKENESS / math.sqrt(blocks)))
