"""The steps of an export, in order."""

from collections.abc import Callable, Sequence
from pathlib import Path

from torch import nn

from ..edge.acquisition import Frame
from ..edge.backends.cpu import has_int8_dot_product
from ..edge.backends.graph import Graph
from ..edge.backends.parity import MWUR_LIMIT, Outcome, breach, measure_parity
from ..edge.bundle import (
    KNOWN_FRAMES,
    NETWORK,
    Bundle,
    KnownFrame,
    Manifest,
    Precision,
    Spread,
    check_replaceable,
    pack_known_frames,
    staged,
    write_bundle,
)
from ..edge.errors import CheckFailed, InputError
from ..edge.front_ends.plan import input_shape
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.masks import draw_masks
from . import checks
from .frames import Case, simulated_frames
from .network import Network
from .rewrites import rewrite
from .trace import trace

KNOWN_FRAME_COUNT = 2
SAMPLE_CHECKED_EXAMPLES = 4
# With fewer examples than this, simulated frames make up the number. INT8 takes its ranges from half of them.
PARITY_FRAMES: dict[Precision, int] = {"float32": 4, "float16": 4, "int8": 32}
FLOAT16_MWUR_LIMIT = 0.01


def export_bundle(
    model: nn.Module | Network,
    out: Path | str,
    front_end: FrontEndSpec,
    *,
    examples: Sequence[Frame] = (),
    passes: int = 10,
    seed: int = 0,
    spread: Spread = Spread(),  # noqa: B008  (immutable)
    precision: Precision = "float16",
    report: Callable[[str], None] = lambda line: None,
) -> Bundle:
    """Check the network and write it to `out`, replacing a bundle that is there. On failure nothing is written.

    `precision` is the lowest that the bundle may be served in. No sample of `examples` enters the bundle.
    """
    network, out = model if isinstance(model, Network) else Network(model), Path(out)
    check_replaceable(out)
    front_end = _with_output_shape(front_end, network, examples)
    count = max(KNOWN_FRAME_COUNT, PARITY_FRAMES[precision] - len(examples))
    given = [Case.of(frame, front_end) for frame in examples]
    simulated = [Case.of(frame, front_end) for frame in simulated_frames(front_end, examples, count)]
    cases = given + simulated
    dropouts = network.dropouts(cases[0].front_end.network_input)
    settings = {
        "front_end": front_end,
        "passes": passes,
        "seed": seed,
        "spread": spread,
        "dropouts": dropouts,
    }
    manifest = Manifest.parse({"name": out.resolve().name, **settings}, "export")
    graph = rewrite(trace(network, cases[0].front_end.network_input, dropouts), passes)

    masks = draw_masks(dropouts, passes, seed)
    compared = given[:SAMPLE_CHECKED_EXAMPLES] + simulated[:KNOWN_FRAME_COUNT]
    references = [checks.Reference.of(case, network, masks, spread) for case in compared]
    checks.check_outputs(network, references, manifest)
    worst = checks.check_samples(graph, manifest, references, masks)
    report(f"float32: all {passes} passes of {len(references)} frames are within {worst:.1g} of PyTorch")
    manifest = _with_parity(graph, manifest, precision, cases, report)

    known = [
        KnownFrame(
            each.case.frame, *Outcome.of(each.outputs)[:2], each.outputs.das, Outcome.of(each.outputs).mwur
        )
        for each in references[-KNOWN_FRAME_COUNT:]
    ]
    files = {NETWORK: graph.to_onnx(with_shapes=True), KNOWN_FRAMES: pack_known_frames(known)}
    with staged(out) as folder:
        write_bundle(folder, manifest, files)
    return Bundle.load(out)


def _with_output_shape(spec: FrontEndSpec, network: Network, examples: Sequence[Frame]) -> FrontEndSpec:
    frame = examples[0] if examples else simulated_frames(spec, (), 1)[0]
    shape = network.output_shape(Case.of(frame, spec).front_end.network_input)
    fitted = spec.model_copy(update={"image_shape": shape})
    if input_shape(fitted) != input_shape(spec):
        raise InputError(
            f"the network makes images of {list(shape)} from an input of {list(input_shape(spec))}, and the "
            f"`{spec.kind}` front end needs them on its own grid. Set that with --image-shape."
        )
    return fitted


def _with_parity(
    graph: Graph, manifest: Manifest, lowest: Precision, cases: Sequence[Case], report: Callable[[str], None]
) -> Manifest:
    def outcomes(precision: Precision, cases: Sequence[Case], manifest: Manifest) -> list[Outcome]:
        return list(map(Outcome.of, checks.run_cases(graph, manifest, precision, cases)))

    exact = outcomes("float32", cases, manifest)
    reseeded = outcomes("float32", cases, manifest.model_copy(update={"seed": manifest.seed ^ 1}))
    seed_parity = measure_parity(zip(reseeded, exact, strict=True))
    keeps_seed = seed_parity.mwur > MWUR_LIMIT
    report(
        f"another seed moves MWUR by up to {seed_parity.mwur:.2%}" + keeps_seed * ", so the masks stay fixed"
    )

    parity = {}
    for precision in {"float32": (), "float16": ("float16",), "int8": ("float16", "int8")}[lowest]:
        unseen, limit = slice(None), FLOAT16_MWUR_LIMIT
        if precision == "int8":
            if not has_int8_dot_product():
                raise InputError("this CPU cannot run INT8, so it cannot check it. Export on one with VNNI.")
            ranges = checks.int8_ranges(graph, manifest, cases[::2])
            manifest, unseen, limit = (
                manifest.model_copy(update={"int8_ranges": ranges}),
                slice(1, None, 2),
                MWUR_LIMIT,
            )
        found = measure_parity(zip(outcomes(precision, cases[unseen], manifest), exact[unseen], strict=True))
        if problem := breach(found, limit):
            higher = "float32" if precision == "float16" else "float16"
            raise CheckFailed(f"in {precision}, {problem}. Export with --precision {higher}.")
        report(
            f"{precision}: MWUR within {found.mwur:.2%}, image within {found.image_mae:.1g} on {found.frames} frames"
        )
        parity[precision] = found
    return manifest.model_copy(
        update={"parity": parity, "seed_parity": seed_parity, "keeps_seed": keeps_seed}
    )
