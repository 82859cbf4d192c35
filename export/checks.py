"""What an export must pass: sensible outputs and the same samples as the untouched network."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32
from scipy.special import logit
from torch import Tensor

from ..edge.backends.cpu.backend import CpuNetwork, default_threads
from ..edge.backends.cpu.session import session
from ..edge.backends.interface import NetworkOutputs
from ..edge.bundle import Manifest, Spread
from ..edge.errors import CheckFailed, InputError
from ..edge.graph.in_torch import TorchGraph
from ..edge.graph.network import Graph
from ..edge.graph.passes import PASS_OUTPUTS
from ..edge.graph.precision import gpu_graph
from ..edge.graph.support import lacking_in_pytorch
from ..edge.parity import Outcome
from ..edge.uncertainty import MASK_THRESHOLD
from .ensemble import Ensemble
from .frames import Case
from .network import Network
from .outputs import OUTPUTS

FLOAT32_LIMIT = 1e-4
_NO_SPREAD = 1e-6
# A linear head that was trained towards [0, 1] strays about this far, in all but a few pixels.
_OVERSHOOT = 0.1


@dataclass(frozen=True, eq=False)
class Reference:
    """A frame through the untouched network, with its statistics from NumPy."""

    case: Case
    samples: Float32[np.ndarray, "2 passes depth width"]
    outputs: NetworkOutputs

    @classmethod
    def of(
        cls, case: Case, ensemble: Ensemble, masks: Mapping[str, np.ndarray], spread: Spread
    ) -> "Reference":
        images, probabilities = samples = ensemble.samples(case.front_end.network_input, masks)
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


def _check_range(name: str, values: Float32[np.ndarray, "frames passes depth width"], is_logit: bool) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"the network's {name} is not finite. Check --preprocess and --front-end.")
    own = logit(values.clip(1e-7, 1 - 1e-7)) if is_logit else values
    lowest, highest = own.min(), own.max()
    low, high = np.quantile(own.mean(axis=1), (0.01, 0.99))
    spans = f"the network's {name} runs from {lowest:.3g} to {highest:.3g}"
    is_scaled = low > -_OVERSHOOT and high < 1 + _OVERSHOOT
    clamp = "Clamp it to [0, 1] with --postprocess."
    if is_logit and is_scaled:
        raise InputError(
            f"{spans}, so it is already within [0, 1] or nearly, and a sigmoid would ruin it. "
            f"Leave it out of --logits. {clamp}"
        )
    if is_logit or (lowest >= 0 and highest <= 1):
        return
    if is_scaled:
        raise InputError(f"{spans}, a little outside [0, 1], as a linear head does. {clamp}")
    raise InputError(
        f"{spans}, outside [0, 1]. Bring decibels, a tanh or a linear envelope to that range with "
        f"--postprocess. Only if training applied a sigmoid to it, pass --logits {name}."
    )


def check_outputs(network: Network, references: Sequence[Reference], manifest: Manifest) -> None:
    samples = np.stack([reference.samples for reference in references], axis=1)
    for name, values in zip(OUTPUTS, samples, strict=True):
        _check_range(name, values, name in network.logits)
    if np.ptp(samples[0], axis=1).max() < _NO_SPREAD:
        layers = ", ".join(dropout.layer for dropout in manifest.dropouts)
        cause = f"no dropout ({layers}) changes it" if layers else "the members agree exactly"
        raise InputError(
            f"the image is the same in every pass, so its spread is zero: {cause}. "
            "Check --weights and --outputs, and that the input is scaled as in training (--preprocess)."
        )
    image_binary, mask_binary = (np.mean(np.abs(values - 0.5) > 0.45) for values in samples)
    if not network.outputs and image_binary > 0.9 and mask_binary < 0.5:
        raise InputError(
            "the first output is nearly all 0 or 1 and the second is not, so it looks like the mask. "
            "Give their order: --outputs mask,image or --outputs image,mask."
        )


def _runner(graph: Graph) -> Callable[[dict[str, Tensor]], list[np.ndarray]]:
    """As torch-cuda runs it, or through ONNX Runtime if that backend lacks an operator."""
    if lacking_in_pytorch(graph):
        plain = session(graph, default_threads())
        return lambda feeds: list(
            map(np.asarray, plain.run(None, {name: x.numpy() for name, x in feeds.items()}))
        )
    in_torch = TorchGraph(graph)
    return lambda feeds: [output.numpy() for output in in_torch(feeds)]


def check_samples(
    graph: Graph, manifest: Manifest, references: Sequence[Reference], masks: Mapping[str, np.ndarray]
) -> float:
    """Each pass and statistic, from the CPU's graph and from a GPU's. Returns the largest gap."""
    batched, worst = gpu_graph(graph, manifest, "float32"), 0.0
    batched.outputs += PASS_OUTPUTS
    as_on_a_gpu = _runner(batched)
    with closing(CpuNetwork(graph, manifest, "float32")) as cpu:
        for reference in references:
            case, wanted = reference.case, reference.outputs
            on_cpu = [*cpu(case.front_end.network_input), *cpu.samples.values()]
            at_batch_t = as_on_a_gpu(case.feeds(masks))
            for image, probability, spread, conservative, *samples in (on_cpu, at_batch_t):
                got = NetworkOutputs(image, probability, spread, conservative, wanted.das)
                gaps = {
                    "the image": image - wanted.image,
                    "the spread": spread - wanted.spread,
                    "MWUR": Outcome.of(got).mwur - Outcome.of(wanted).mwur,
                }
                for name, values, originals in zip(OUTPUTS, samples, reference.samples, strict=True):
                    # An output that no mask reaches has one row for each member.
                    values = np.resize(values, originals.shape)
                    gaps |= {f"the {name} of pass {t + 1}": gap for t, gap in enumerate(values - originals)}
                for name, gap in gaps.items():
                    if not (largest := float(np.abs(gap).max())) <= FLOAT32_LIMIT:
                        raise CheckFailed(
                            f"{name} differs from PyTorch's by {largest:.2g} (limit {FLOAT32_LIMIT:g}). "
                            "Does the network draw random numbers outside PyTorch, or keep a state between calls?"
                        )
                    worst = max(worst, largest)
    return worst
