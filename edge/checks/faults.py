"""Faults of the channel data that MWUR does not notice, each with what an operator can do about it.

docs/verdict.md gives the measurements that each limit comes from.
"""

import numpy as np
from jaxtyping import Float, Int

from ..acquisition import Acquisition
from ..result import Reason
from .measures import RfMeasures

NO_ECHO_SNR_DB = -3.0
# The error has risen by 20% at about 12 dB. The rest is for the scatter of the measurement.
LOWEST_SNR_DB = 13.0
LOWEST_COHERENCE = 0.04
MOST_CLIPPED_SAMPLES = 0.001
MOST_CLIPPED_ENERGY = 0.03
CENTER_RATIO_RANGE = (0.55, 1.2)
MOST_OUTSIDE_BAND = 0.15
MOST_OUT_OF_ORDER = 0.15
MOST_BROKEN_SHARE = 0.02
DISTINCT_PEAK_DB = 6.0

_DEAD_BELOW_DB = 10.0
_LOUD_ABOVE_DB = 10.0
_SILENT_BELOW_DB = 100.0
# Echo levels change no faster than this along a healthy array, but for a few weak elements at its ends.
_NATURAL_SLOPE_DB = 0.2
_ABRUPT_STEP_DB = 7.0


def broken_elements(element_db: Float[np.ndarray, " elements"]) -> Int[np.ndarray, " broken"]:
    """Those that are stuck, far louder than their neighbours, or in a run that is abruptly far quieter."""
    if np.ptp(element_db) < min(_DEAD_BELOW_DB, _LOUD_ABOVE_DB):
        return np.empty(0, int)
    index = np.arange(len(element_db))
    neighbours = np.abs(index[-1] - np.abs(index[-1] - (index[:, None] + np.arange(-4, 5))))
    ordered = np.sort(element_db[neighbours], axis=1)
    loud = element_db > ordered[:, 6] + _LOUD_ABOVE_DB
    usual_db, ramp_db = np.minimum(ordered[:, 6], element_db), _NATURAL_SLOPE_DB * index
    from_left_db = np.maximum.accumulate(usual_db + ramp_db) - ramp_db
    from_right_db = np.maximum.accumulate((usual_db - ramp_db)[::-1])[::-1] + ramp_db
    quiet = element_db < np.maximum(from_left_db, from_right_db) - _DEAD_BELOW_DB
    broken = loud | (element_db < element_db.max() - _SILENT_BELOW_DB)
    for start, stop in np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2):
        if np.abs(np.diff(element_db[max(start - 1, 0) : stop + 1])).max() > _ABRUPT_STEP_DB:
            broken[start:stop] = True
    return np.flatnonzero(broken)


def _as_ranges(numbers: Int[np.ndarray, " count"]) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def rf_faults(measures: RfMeasures, acquisition: Acquisition) -> list[Reason]:
    faults = []

    def fault(code: str, text: str) -> None:
        faults.append(Reason(code, text))

    broken = broken_elements(measures.element_db)
    if len(broken) > MOST_BROKEN_SHARE * len(measures.element_db):
        fault(
            "dead_elements",
            f"Elements {_as_ranges(broken)} (counted from 0) are dead, stuck or noisy. Check the probe's contact, "
            "cable and connector.",
        )
    if measures.clipped_samples > MOST_CLIPPED_SAMPLES or measures.clipped_energy > MOST_CLIPPED_ENERGY:
        fault(
            "clipping",
            f"{measures.clipped_samples:.2%} of the samples, with {measures.clipped_energy:.0%} of the energy, are "
            "clipped. Lower the receive gain or the transmit voltage.",
        )
    incoherent = measures.coherence < LOWEST_COHERENCE
    lowest, highest = CENTER_RATIO_RANGE
    # Echoes outside the stated band would otherwise pass for noise, or for no echo at all.
    if measures.peak_over_noise_db > DISTINCT_PEAK_DB and (
        measures.outside_band > MOST_OUTSIDE_BAND or not lowest < measures.center_ratio < highest
    ):
        center_mhz = acquisition.center_frequency_hz / 1e6
        fault(
            "spectrum_mismatch",
            f"The echoes lie around {measures.center_ratio * center_mhz:.3g} MHz, and the stated centre is "
            f"{center_mhz:.3g} MHz. Check center_frequency_hz and sampling_frequency_hz.",
        )
    elif measures.best_snr_db < NO_ECHO_SNR_DB or (incoherent and measures.snr_db < DISTINCT_PEAK_DB):
        fault(
            "no_echo",
            "There is noise but no echo. Put the probe on the target with gel, and check that it transmits.",
        )
    elif measures.snr_db < LOWEST_SNR_DB:
        fault(
            "low_snr",
            f"Over half of the depth, signal-to-noise is {measures.snr_db:.1f} dB or less, and {LOWEST_SNR_DB:g} dB "
            "is needed. Check the contact, raise the transmit voltage, or image less deep.",
        )
    elif incoherent:
        fault(
            "incoherent_channels",
            "Neighbouring elements hear nothing in common: there is only noise, or the channels are out of order. "
            "Check the probe's contact and the channel map.",
        )
    elif measures.out_of_order > MOST_OUT_OF_ORDER + 2 * len(broken) / len(measures.element_db):
        fault(
            "channel_order",
            f"{measures.out_of_order:.0%} of the elements are more like a further one than like their neighbour. "
            "Check the map from the scanner's channels to the probe's elements.",
        )
    return faults
