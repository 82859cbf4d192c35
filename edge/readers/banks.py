"""What the samples say about an axis of elements: neighbours hear much the same echoes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Complex

from .tree import StoredArray

_MOST_SAMPLES = 4096
_MOST_CHANNELS = 512
_CLEARLY_MORE_ALIKE = 0.05
_COPIES = 0.9
# Echoes from different sides shift differently between neighbours, so they are compared piece by piece.
_PIECE_SAMPLES = 16

type Traces = Complex[np.ndarray, "banks elements pieces samples"]


def traces_of(array: StoredArray, axes: Sequence[str]) -> Traces:
    """The first shot under this reading of the axes: analytic, and each of unit energy."""
    from scipy.signal import hilbert

    most = {"banks": _MOST_CHANNELS, "elements": _MOST_CHANNELS, "samples": _MOST_SAMPLES}
    kept = [name for name in axes if name in most]
    block = array.read(tuple(slice(most[name]) if name in most else 0 for name in axes))
    block = block.transpose([kept.index(name) for name in most if name in kept])
    # The first rows hold the transmit's ring-down, which is the same on every channel.
    block = np.nan_to_num(block.reshape(-1, *block.shape[-2:])[..., block.shape[-1] // 8 :] * 1.0)
    block = block - block.mean(axis=-1, keepdims=True)
    analytic = block if array.is_complex else np.asarray(hilbert(block.astype(np.float64)))
    padded = np.pad(analytic, ((0, 0), (0, 0), (0, -analytic.shape[-1] % _PIECE_SAMPLES)))
    energy = np.linalg.norm(padded, axis=-1, keepdims=True)
    return (padded / np.where(energy > 0, energy, 1)).reshape(*block.shape[:2], -1, _PIECE_SAMPLES)


def seam_evidence(traces: Traces) -> float:
    """How much more each bank's end is like the next one's start than its start is like the next one's end.

    Between frames or angles the two are the same, and this is near 0.
    """
    return _likeness(traces[:-1, -1], traces[1:, 0]) - _likeness(traces[:-1, 0], traces[1:, -1])


def are_banks(traces: Traces) -> bool:
    """Whether the array runs on from each bank into the next, much as from one element to the next."""
    inside = _likeness(traces[:, :-1], traces[:, 1:]) - _likeness(traces[:-1, 0], traces[1:, -1])
    return seam_evidence(traces) > max(_CLEARLY_MORE_ALIKE, inside / 3)


def are_copies(traces: Traces) -> bool:
    """Whether the end and the middle of the supposed array hear the same, as frames of a still scene do."""
    return _likeness(traces[:, 0], traces[:, traces.shape[1] // 2]) > _COPIES


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs((first * second.conj()).sum(axis=-1)).sum(axis=-1).mean())
