"""What an export must pass: sensible outputs, the same samples as the untouched network, and parity."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float32

from ..edge.backends.cpu import CpuNetwork
from ..edge.backends.graph import INPUT, Graph
from ..edge.backends.interface import NetworkOutputs
from ..edge.backends.parity import Outcome
from ..edge.backends.passes import MASK_THRESHOLD, PASS_OUTPUTS, with_statistics
from ..edge.backends.precision import in_float16, int8_tensors
from ..edge.backends.torch_graph import TorchGraph
from ..edge.backends.upsampling import fuse_upsampling
from ..edge.bundle import Manifest, Precision, Spread
from ..edge.errors import CheckFailed, InputError
from ..edge.masks import draw_masks
from .frames import Case
from .network import OUTPUTS, Network

FLOAT32_LIMIT = 1e-4
_NO_SPREAD = 1e-6


@dataclass(frozen=True, eq=False)
class Reference:
    """A frame through the untouched network, with its statistics from NumPy."""

    case: Case
    samples: Float32[np.ndarray, "2 passes depth width"]
    outputs: NetworkOutputs

    @classmethod
    def of(cls, case: Case, network: Network, masks: Mapping[str, np.ndarray], spread: Spread) -> "Reference":
        images, probabilities = samples = network.samples(case.front_end.network_input, masks)
        with np.errstate(invalid="ignore"):  # check_outputs says what is wrong with such a network.
            variance = images.var(axis=0, ddof=spread.ddof)
            outputs = NetworkOutputs(
                images.mean(axis=0),
                probabilities.mean(axis=0),
                np.sqrt(variance) if spread.kind == "std" else variance,
                (probabilities > MASK_THRESHOLD).any(axis=0),
                case.front_end.das,
            )
        return cls(case, samples, outputs)


def check_outputs(network: Network, references: Sequence[Reference], manifest: Manifest) -> None:
    samples = np.stack([reference.samples for reference in references], axis=1)
    for name, values in zip(OUTPUTS, samples, strict=True):
        lowest, highest = values.min(), values.max()
        if not np.isfinite(values).all():
            raise InputError(f"the network's {name} is not finite. Check --preprocess and --front-end.")
        if lowest < 0 or highest > 1:
            raise InputError(
                f"the network's {name} runs from {lowest:.3g} to {highest:.3g}, outside [0, 1]. "
                f"If it still needs its sigmoid, pass --logits {name}; otherwise clamp it in the model."
            )
    if np.ptp(samples[0], axis=1).max() < _NO_SPREAD:
        layers = ", ".join(dropout.layer for dropout in manifest.dropouts)
        raise InputError(
            f"the image is the same in every pass, so its spread is zero: no dropout ({layers}) changes it. "
            "Check --outputs, and that the input is scaled as in training (--preprocess)."
        )
    image_binary, mask_binary = (np.mean(np.abs(values - 0.5) > 0.45) for values in samples)
    if network.outputs is None and image_binary > 0.9 and mask_binary < 0.5:
        raise InputError(
            "the first output is nearly all 0 or 1 and the second is not, so the first looks like the mask. "
            "Give their order: --outputs mask,image or --outputs image,mask."
        )


def _feeds(case: Case, masks: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    arrays = {INPUT: case.front_end.network_input[None], **masks}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def check_samples(
    graph: Graph, manifest: Manifest, references: Sequence[Reference], masks: Mapping[str, np.ndarray]
) -> float:
    """Each pass and each statistic, as the CPU runs them and as a GPU's graph has them. Returns the worst gap."""
    batched, worst = with_statistics(fuse_upsampling(graph), manifest.spread), 0.0
    batched.outputs += PASS_OUTPUTS
    in_torch = TorchGraph(batched)
    with closing(CpuNetwork(graph, manifest, "float32")) as cpu:
        for reference in references:
            case, wanted = reference.case, reference.outputs
            on_cpu = [*cpu(case.front_end.network_input), *cpu.samples.values()]
            try:
                at_batch_t = [output.numpy() for output in in_torch(_feeds(case, masks))]
            except RuntimeError:
                raise InputError(
                    "after a dropout, the network moves or merges its batch axis, which must stay the first."
                ) from None
            for image, probability, spread, conservative, *samples in (on_cpu, at_batch_t):
                got = NetworkOutputs(image, probability, spread, conservative, wanted.das)
                gaps = {
                    "the image": image - wanted.image,
                    "the spread": spread - wanted.spread,
                    "MWUR": Outcome.of(got).mwur - Outcome.of(wanted).mwur,
                }
                for name, values, originals in zip(OUTPUTS, samples, reference.samples, strict=True):
                    gaps |= {f"the {name} of pass {t + 1}": gap for t, gap in enumerate(values - originals)}
                for name, gap in gaps.items():
                    if not (largest := float(np.abs(gap).max())) <= FLOAT32_LIMIT:
                        raise CheckFailed(
                            f"{name} differs from PyTorch's by {largest:.2g} (limit {FLOAT32_LIMIT:g}). The network "
                            "may compute outside PyTorch, as with NumPy, or keep a state between calls."
                        )
                    worst = max(worst, largest)
    return worst


def run_cases(
    graph: Graph, manifest: Manifest, precision: Precision, cases: Sequence[Case]
) -> list[NetworkOutputs]:
    """float16 is the graph that a GPU gets, rounded as a GPU rounds; the others run as they do when served."""
    if precision == "float16":
        masks = draw_masks(manifest.dropouts, manifest.passes, manifest.seed)
        half = TorchGraph(with_statistics(in_float16(fuse_upsampling(graph)), manifest.spread))
        maps = [[output.numpy() for output in half(_feeds(case, masks))] for case in cases]
    else:
        with closing(CpuNetwork(graph, manifest, precision)) as cpu:
            maps = [cpu(case.front_end.network_input) for case in cases]
    return [NetworkOutputs(*each, das=case.front_end.das) for each, case in zip(maps, cases, strict=True)]


def int8_ranges(graph: Graph, manifest: Manifest, cases: Sequence[Case]) -> dict[str, tuple[float, float]]:
    fused = fuse_upsampling(graph)
    masks = draw_masks(manifest.dropouts, manifest.passes, manifest.seed)
    ranges, in_torch = dict.fromkeys(int8_tensors(fused), (0.0, 0.0)), TorchGraph(fused)
    for case in cases:
        for name, values in in_torch.tensors(_feeds(case, masks)):
            if name in ranges:
                ranges[name] = (
                    min(ranges[name][0], float(values.min())),
                    max(ranges[name][1], float(values.max())),
                )
    return ranges
