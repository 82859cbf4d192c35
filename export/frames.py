"""The frames that an export is checked on: the user's examples, and simulated ones like them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..edge.acquisition import Frame
from ..edge.errors import InputError
from ..edge.front_ends.plan import FrontEndOutput, plan_front_end
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.graph.network import INPUT
from ..simulation.scenes import SETUPS, simulate_like

# Far from the seeds that people give to `simulate`, so that no network was trained on these scenes.
_FIRST_SEED = 0x5EED_0000_0000


@dataclass(frozen=True, eq=False)
class Case:
    frame: Frame
    front_end: FrontEndOutput

    @classmethod
    def of(cls, frame: Frame, spec: FrontEndSpec) -> "Case":
        samples = frame.samples
        if not np.isfinite(samples).all() or (samples == samples[0]).all():
            raise InputError(
                f"example frame {frame.frame_id} is blank or not finite. Give frames with echoes."
            )
        plan = plan_front_end(spec, frame.acquisition, samples.shape, np.iscomplexobj(samples))
        return cls(frame, plan.run(samples))

    def feeds(self, masks: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
        arrays = {INPUT: self.front_end.network_input[None], **masks}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def simulated_frames(spec: FrontEndSpec, examples: Sequence[Frame], count: int) -> list[Frame]:
    """Of the examples, these share only the settings, the shape, and two numbers: level and offset."""
    if trained := spec.trained_on:
        acquisition, shape = trained.acquisition, (trained.samples, trained.elements)
    elif examples:
        acquisition, shape = examples[0].acquisition, examples[0].samples.shape
    else:
        setup = SETUPS["photoacoustic" if spec.one_way else "thesis"]
        acquisition, shape = setup.acquisition, setup.shape
    is_complex = bool(acquisition.demodulation_frequency_hz)
    frames = [simulate_like(acquisition, shape, _FIRST_SEED + index, is_complex) for index in range(count)]
    return [_at_level(frame, examples[0].samples) for frame in frames] if examples else frames


def _at_level(frame: Frame, example: np.ndarray) -> Frame:
    wide = np.complex128 if np.iscomplexobj(frame.samples) else np.float64
    samples = frame.samples.astype(wide)
    samples = (samples - samples.mean()) * (example.std(dtype=wide).real / samples.std()) + example.mean(
        dtype=wide
    )
    if np.issubdtype(example.dtype, np.integer):
        limits = np.iinfo(example.dtype)
        return replace(frame, samples=samples.round().clip(limits.min, limits.max).astype(example.dtype))
    return replace(frame, samples=samples.astype(np.complex64 if wide is np.complex128 else np.float32))
