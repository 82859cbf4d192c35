"""Which lower precisions, and which other masks, a network can bear."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..edge.backends.cpu.backend import CpuNetwork, has_int8_dot_product
from ..edge.backends.interface import NetworkOutputs
from ..edge.bundle import Bundle, Manifest, Parity
from ..edge.choices import Precision
from ..edge.errors import CheckFailed, InputError
from ..edge.graph.in_torch import TorchGraph
from ..edge.graph.network import Graph
from ..edge.graph.passes import one_pass
from ..edge.graph.precision import gpu_graph, int8_tensors
from ..edge.graph.support import lacking_in_pytorch
from ..edge.graph.upsampling import fuse_upsampling
from ..edge.masks import draw_masks
from ..edge.parity import MWUR_LIMIT, Outcome, breach, measure_parity
from ..edge.reconstructor import Reconstructor
from ..edge.uncertainty import scores
from ..edge.verdict import judged
from .frames import Case

FLOAT16_MWUR_LIMIT = 0.01
KEPT_VERDICTS = 0.99
# Rounding differs between passes and so adds to the spread. Ranges that reached the rarest values made the
# steps so coarse that trained networks' MWUR rose by 3 to 7%; with this share left outside, by about 1%.
_CLIPPED = 0.001
_RANGE_SAMPLES = 20_000
_UP_TO: dict[Precision, tuple[Precision, ...]] = {
    "float32": (),
    "float16": ("float16",),
    "int8": ("float16", "int8"),
}


def run_cases(
    graph: Graph, manifest: Manifest, precision: Precision, cases: Sequence[Case]
) -> list[NetworkOutputs]:
    """float16 is the graph that a GPU gets, rounded as a GPU rounds; the others run as when served."""
    if precision == "float16":
        masks = draw_masks(manifest.dropouts, manifest.rounds, manifest.seed)
        half = TorchGraph(gpu_graph(graph, manifest, precision))
        maps = [[output.numpy() for output in half(case.feeds(masks))] for case in cases]
    else:
        with closing(CpuNetwork(graph, manifest, precision)) as cpu:
            maps = [cpu(case.front_end.network_input) for case in cases]
    return [NetworkOutputs(*each, das=case.front_end.das) for each, case in zip(maps, cases, strict=True)]


def int8_ranges(graph: Graph, manifest: Manifest, cases: Sequence[Case]) -> dict[str, tuple[float, float]]:
    """The range of each tensor, in the GPU's graph and in the CPU's."""
    seen, rng = defaultdict(list), np.random.default_rng(0)
    for form in (one_pass(graph), fuse_upsampling(one_pass(graph))):
        wanted, in_torch = set(int8_tensors(form)), TorchGraph(form)
        for draw, case in enumerate(cases):
            masks = draw_masks(manifest.dropouts, 1, manifest.seed, draw)
            for name, values in in_torch.tensors(case.feeds(masks)):
                if name in wanted:
                    seen[name].append(rng.choice(values.numpy().ravel(), _RANGE_SAMPLES))
    return {
        name: tuple(np.quantile(values, (_CLIPPED, 1 - _CLIPPED)).tolist()) for name, values in seen.items()
    }


def _parity(outputs: Sequence[NetworkOutputs], exact: Sequence[NetworkOutputs]) -> Parity:
    return measure_parity(zip(map(Outcome.of, outputs), map(Outcome.of, exact), strict=True))


def with_parity(
    graph: Graph, manifest: Manifest, lowest: Precision, cases: Sequence[Case], report: Callable[[str], None]
) -> Manifest:
    """Raises CheckFailed if a precision down to `lowest` breaks the limits."""
    exact = run_cases(graph, manifest, "float32", cases)
    reseeded = manifest.model_copy(update={"seed": manifest.seed ^ 1})
    seed_parity = _parity(run_cases(graph, reseeded, "float32", cases), exact)
    keeps_seed = seed_parity.mwur > MWUR_LIMIT
    so = ", so the masks stay fixed" if keeps_seed else ""
    if manifest.dropouts:
        report(f"seed: another moves MWUR by up to {seed_parity.mwur:.2%}{so}")

    if lowest != "float32" and lacking_in_pytorch(graph):
        report("float32 only: lower precisions are checked with torch-cuda's operators")
        lowest = "float32"
    accepted = {}
    for precision in _UP_TO[lowest]:
        unseen, limit, higher = slice(None), FLOAT16_MWUR_LIMIT, "float32"
        if precision == "int8":
            if not has_int8_dot_product():
                raise InputError("this CPU cannot run INT8, so it cannot check it. Export on one with VNNI.")
            manifest = manifest.model_copy(update={"int8_ranges": int8_ranges(graph, manifest, cases[::2])})
            unseen, limit, higher = slice(1, None, 2), MWUR_LIMIT, "float16"
        accepted[precision] = found = _parity(
            run_cases(graph, manifest, precision, cases[unseen]), exact[unseen]
        )
        if problem := breach(found, limit):
            raise CheckFailed(f"in {precision}, {problem}. Export with --precision {higher}.")
        report(
            f"{precision}: MWUR within {found.mwur:.2%}, image within {found.image_mae:.1g} MAE, "
            f"on {found.frames} frames"
        )
    return manifest.model_copy(
        update={"parity": accepted, "seed_parity": seed_parity, "keeps_seed": keeps_seed}
    )


def check_verdicts(
    graph: Graph, bundle: Bundle, cases: Sequence[Case], report: Callable[[str], None]
) -> None:
    """Only under a calibration can precision change a verdict. RF faults would hide that: none count."""
    with Reconstructor(bundle, backend="cpu", precision="float32") as reconstructor:
        results = [reconstructor.reconstruct(case.frame) for case in cases]
    for precision in bundle.manifest.parity:
        kept = []
        for case, result, lower in zip(
            cases, results, run_cases(graph, bundle.manifest, precision, cases), strict=True
        ):
            changed = replace(
                result, **scores(lower.probability, lower.spread, lower.conservative_mask)._asdict()
            )
            kept.append(
                len({judged(each, case.frame, [], bundle.calibration).verdict for each in (result, changed)})
                == 1
            )
        if np.mean(kept) < KEPT_VERDICTS:
            raise CheckFailed(
                f"{precision} keeps only {sum(kept)} of {len(kept)} verdicts. Choose a higher --precision."
            )
        report(f"{precision}: keeps {sum(kept)} of {len(kept)} verdicts")
