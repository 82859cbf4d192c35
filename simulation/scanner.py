"""A scanner to try things with: a probe that slides to and fro over one phantom, or moves on from scene to scene."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from ..edge.acquisition import Frame
from .acoustics import Physics
from .receiver import Receiver
from .scenes import THESIS_ACQUISITION, THESIS_SHAPE, Scene, cyst_scene, region_of
from .tissue import showcase

_SWEEP_M = 3e-3
_FRAMES_PER_SWEEP = 60
AUDIT_ANGLES_RAD = tuple(np.radians([-12, -6, 0, 6, 12]).tolist())
_SMALL_PROBE = (480, 48)


def simulated_clip(frames: int, seed: int = 0) -> Iterator[Frame]:
    """Frames of 1290 x 128, no two alike."""
    rng = np.random.default_rng(seed)
    acquisition = THESIS_ACQUISITION.model_copy(update={"depth_m": (0.003, 0.045)})
    region = region_of(acquisition, THESIS_SHAPE)
    phantom = showcase(rng, replace(region, half_width_m=region.half_width_m + _SWEEP_M))
    physics = Physics(0.92 * acquisition.center_frequency_hz, attenuation_db_cm_mhz=0.3, obliquity=2)
    for index in range(frames):
        shift_m = _SWEEP_M * np.sin(2 * np.pi * index / _FRAMES_PER_SWEEP)
        moved = replace(phantom, scatterers=replace(phantom.scatterers, x_m=phantom.scatterers.x_m + shift_m))
        scene = Scene(acquisition, THESIS_SHAPE, physics, Receiver(snr_db=25), moved)
        yield replace(scene.record(rng).frame, frame_id=index)


def simulated_audits(source: str, seed: int = 0) -> Iterator[tuple[Frame, ...]]:
    """The angles of one new scene after another, under a small probe, for `FramePublisher.send`."""
    for index in count():
        rng = np.random.default_rng((seed, index))
        angles = cyst_scene(rng, THESIS_ACQUISITION, _SMALL_PROBE).record_angles(rng, AUDIT_ANGLES_RAD)
        yield tuple(replace(frame, frame_id=index, source=source) for frame in angles)
