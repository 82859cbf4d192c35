"""From the rows and channels of a Verasonics receive buffer to the samples of each plane wave."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from ..errors import InputError
from .channel_data import Shots
from .tree import Node
from .verasonics_sequence import Wave

IQ_MODES = ("BS100BW", "BS50BW")
PAIRED_MODE = "NS200BWI"
_RF_MODES = ("NS200BW", "BS67BW", "custom")


def sample_mode(receive: Node) -> str:
    mode = field.text().strip() if (field := receive.get("sampleMode")) else "NS200BW"
    if mode not in (*IQ_MODES, PAIRED_MODE, *_RF_MODES):
        raise InputError(f"Receive/sampleMode is {mode!r}, whose order of samples sonoedge does not know.")
    if mode == "custom" and receive.number_at("quadDecim", 1) != 1:
        raise InputError("Receive/sampleMode is 'custom' with a quadDecim, which spaces samples unevenly.")
    return mode


def interleaved_pairs(
    step_s: Float[np.ndarray, " waves"], start_s: Float[np.ndarray, " waves"], rate_hz: float
) -> Int[np.ndarray, "pairs 2"]:
    """The two waves that each sample one angle at half of `rate_hz`, the earlier samples first."""
    if len(start_s) % 2 == 0:
        pairs = np.arange(len(start_s)).reshape(-1, 2)
        pairs = np.take_along_axis(pairs, start_s[pairs].argsort(axis=1), axis=1)
        is_one_angle = np.abs(np.diff(step_s[pairs])) * rate_hz < 0.005
        is_one_sample_apart = np.abs(np.diff(start_s[pairs]) * rate_hz - 1) < 0.25
        if (is_one_angle & is_one_sample_apart).all():
            return pairs
    raise InputError(
        f"Receive/sampleMode is {PAIRED_MODE}, which interleaves two acquisitions of each angle, but TX/Delay "
        "shows no pairs that are one sample apart. One acquisition alone has half the rate, and is aliased."
    )


def buffer_shots(
    buffer: Node,
    angles: Sequence[Sequence[Wave]],
    *,
    elements: Int[np.ndarray, " heard"],
    columns: Int[np.ndarray, " heard"],
    newest: int,
    is_iq: bool,
) -> Shots:
    """Each of `angles` is one wave, or two whose samples alternate."""
    array = buffer.array()
    total_rows, channels, frames = (*array.shape, 1)[:3]
    rows = [shot.rows for waves in angles for wave in waves for shot in wave.shots]
    if len({span.stop - span.start for span in rows}) > 1:
        raise InputError("the acquisitions of a frame differ in length, so they are not one set of angles.")
    if max(span.stop for span in rows) > total_rows or not 0 <= columns.min() <= columns.max() < channels:
        raise InputError(f"{buffer.path} is {array.shape}, smaller than Receive and Trans/Connector say.")
    samples = (rows[0].stop - rows[0].start) * len(angles[0]) // (2 if is_iq else 1)

    def read_wave(wave: Wave, place: tuple[int, ...]) -> np.ndarray:
        joined = np.zeros((rows[0].stop - rows[0].start, len(columns)), array.dtype)
        gains = np.abs(wave.gains[:, elements])
        for index, shot in enumerate(wave.shots):
            # A shared channel holds another element's echoes in the shots that did not listen to this one.
            own = (gains.argmax(axis=0) == index) & (gains[index] > 0)
            joined[:, own] = array.read((shot.rows, slice(None), *place))[:, columns[own]]
        return joined

    def read_frame(frame: int, wanted: slice) -> np.ndarray:
        place = ((newest + frame) % frames,)[: len(array.shape) - 2]  # The frames are a ring.
        turns = np.array([[read_wave(wave, place) for wave in waves] for waves in angles[wanted]])
        shots = turns.swapaxes(1, 2).reshape(len(turns), -1, len(columns))
        return shots[:, 0 : 2 * samples : 2] - 1j * shots[:, 1::2] if is_iq else shots

    return Shots(frames, len(angles), samples, len(columns), is_iq, read_frame)
