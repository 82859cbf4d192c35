"""Which acquisitions of a Verasonics frame make up each plane wave."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Bool, Float

from ..errors import InputError
from .geometry import check_focus, unsupported
from .tree import Node

_SAME_IN_A_FRAME = ("sampleMode", "decimSampleRate", "quadDecim", "demodFrequency")


@dataclass(frozen=True, eq=False)
class Transmit:
    node: Node
    delays_periods: Float[np.ndarray, " elements"]
    """NaN where an element does not fire."""
    weights: Float[np.ndarray, " elements"]

    @property
    def waveform(self) -> int:
        return int(self.node.number_at("waveform", 1))

    @property
    def identity(self) -> tuple[bytes, bytes, int]:
        """Scripts often define the same transmit more than once."""
        return self.delays_periods.tobytes(), self.weights.tobytes(), self.waveform


@dataclass(frozen=True, eq=False)
class Shot:
    transmit: Transmit
    receive: Node
    gains: Float[np.ndarray, " elements"]
    """`Receive.Apod`, for every element of the probe."""

    @property
    def rows(self) -> slice:
        return slice(int(self.receive["startSample"].number()) - 1, int(self.receive["endSample"].number()))


@dataclass(frozen=True, eq=False)
class Wave:
    """One transmit, repeated until every part of the receive aperture has heard it."""

    shots: list[Shot]

    @property
    def transmit(self) -> Transmit:
        return self.shots[0].transmit

    @property
    def receive(self) -> Node:
        return self.shots[0].receive

    @property
    def gains(self) -> Float[np.ndarray, "shots elements"]:
        return np.array([shot.gains for shot in self.shots])

    @property
    def is_heard(self) -> Bool[np.ndarray, " elements"]:
        return (self.gains != 0).any(axis=0)


def waves_of_one_frame(root: Node, buffer: int, elements: int) -> tuple[list[Wave], list[str]]:
    """The waves, and notes on what was left out."""
    if root.get("TX_Agent"):
        raise unsupported("transmits that change from frame to frame", "TX_Agent")
    frames, unpaired = _events_by_frame(root, buffer)
    if 1 not in frames:
        raise InputError(f"no Event both transmits and receives into the first frame of buffer {buffer}.")
    nodes, first_receive = root["TX"].items(), frames[1][0][1]

    @cache
    def transmit(number: int) -> Transmit:
        return _transmit(nodes[number - 1], first_receive, elements)

    for number, events in frames.items():
        pairs = zip(frames[1], events, strict=False)
        if any(transmit(first).identity != transmit(other).identity for (first, _), (other, _) in pairs):
            raise unsupported(f"other transmits in frame {number} than in frame 1", "Event")
    for name in _SAME_IN_A_FRAME:
        if len({field.text() for _, receive in frames[1] if (field := receive.get(name))}) > 1:
            raise InputError(f"Receive/{name} changes within a frame, so it is not one set of angles.")
    shots = [Shot(transmit(tx), receive, _gains(receive, elements)) for tx, receive in frames[1]]
    notes = [f"left out {unpaired} Receive of each frame that no Event pairs with a TX."] if unpaired else []
    return _join_apertures(_fold_accumulated(shots)), notes


def _events_by_frame(root: Node, buffer: int) -> tuple[dict[int, list[tuple[int, Node]]], int]:
    """Each Receive with the number of its TX; and how many of the first frame have none."""
    receives = root["Receive"].items()
    if events := root.get("Event"):
        pairs = ((int(event.number_at("rcv", 0)), int(event.number_at("tx", 0))) for event in events.items())
        transmit_of = {rcv: tx for rcv, tx in pairs if tx}
    elif len(root["TX"].items()) == 1:
        transmit_of = dict.fromkeys(range(1, len(receives) + 1), 1)
    else:
        raise InputError("Event is missing, and only it says which TX goes with which Receive. Save it too.")
    frames, unpaired = defaultdict(list), 0
    for number, receive in enumerate(receives, 1):
        if receive.number_at("bufnum", 1) != buffer:
            continue
        frame = int(receive.number_at("framenum", 1))
        if number in transmit_of:
            frames[frame].append((transmit_of[number], receive))
        elif frame == 1:
            unpaired += 1
    return frames, unpaired


def _on_probe(values: np.ndarray, owner: Node, elements: int) -> Float[np.ndarray, " elements"]:
    """Behind a multiplexer, values may be listed for the aperture alone."""
    first = 0 if len(values) == elements else int(owner.number_at("aperture", 1)) - 1
    if not 0 <= first <= elements - len(values):
        raise InputError(
            f"{owner.path} has {len(values)} elements from {first + 1} on, of {elements} in all."
        )
    return np.pad(values, (first, elements - first - len(values)))


def _gains(receive: Node, elements: int) -> Float[np.ndarray, " elements"]:
    weights = receive.get("Apod")
    return _on_probe(weights.numbers(), receive, elements) if weights else np.ones(elements)


def _transmit(node: Node, receive: Node, elements: int) -> Transmit:
    check_focus(np.array([node.number_at("focus", 0)]), node.path)
    owner = node if node.get("aperture") else receive
    delays, apodization = node["Delay"].numbers(), node.get("Apod")
    weights = _on_probe(apodization.numbers() if apodization else np.ones(len(delays)), owner, elements)
    return Transmit(node, np.where(weights != 0, _on_probe(delays, owner, elements), np.nan), weights)


def _fold_accumulated(shots: list[Shot]) -> list[Shot]:
    """In mode 1, the scanner adds a shot to the rows that an earlier one has filled."""
    kept = {shot.rows.start: shot for shot in shots if shot.receive.number_at("mode", 0) == 0}
    if not kept:
        raise InputError("every Receive/mode accumulates, so no acquisition starts afresh.")
    for shot in shots:
        if shot.receive.number_at("mode", 0) == 0 or not (first := kept.get(shot.rows.start)):
            continue
        # An element that fires in only one of the two, as in amplitude modulation, gives NaN and passes.
        if (np.abs(shot.transmit.delays_periods - first.transmit.delays_periods) > 0.1).any():
            raise unsupported("different waves added into one acquisition", f"{shot.receive.path}/mode")
        kept[shot.rows.start] = replace(first, gains=np.where(first.gains != 0, first.gains, shot.gains))
    return list(kept.values())


def _join_apertures(shots: list[Shot]) -> list[Wave]:
    is_ever_heard = Wave(shots).is_heard
    if is_ever_heard.sum() < 2:
        raise InputError("Receive/Apod listens with fewer than two elements.")
    waves: list[Wave] = []
    unfinished: dict[tuple, list[Wave]] = defaultdict(list)
    for shot in shots:
        alike = unfinished[shot.transmit.identity, shot.receive["startDepth"].number()]
        wave = next((wave for wave in alike if shot.gains[~wave.is_heard].any()), None)
        if wave is None:
            waves.append(wave := Wave([]))
            alike.append(wave)
        wave.shots.append(shot)
        if np.array_equal(wave.is_heard, is_ever_heard):
            alike.remove(wave)
    if any(unfinished.values()):
        raise unsupported("a receive aperture that moves between transmits", "Receive/Apod")
    return waves
