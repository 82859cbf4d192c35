"""The steps of an export, in order."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from torch import nn

from ..edge.acquisition import Frame
from ..edge.bundle import (
    KNOWN_FRAMES,
    NETWORK,
    Bundle,
    KnownFrame,
    Manifest,
    Spread,
    check_replaceable,
    pack_known_frames,
    staged,
    write_bundle,
)
from ..edge.calibration import Calibration
from ..edge.choices import Lighting, Precision
from ..edge.errors import InputError
from ..edge.front_ends.beamforming import image_depth_m
from ..edge.front_ends.plan import input_shape
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.graph.network import Graph
from ..edge.masks import draw_masks
from ..edge.parity import Outcome
from . import checks
from .expected import Expected, check_expected
from .frames import Case, simulated_frames
from .network import Member, Network
from .precisions import check_verdicts, with_parity
from .rewrites import rewrite
from .switches import evaluating
from .trace import trace

KNOWN_FRAME_COUNT = 2
SAMPLE_CHECKED_EXAMPLES = 4
# With fewer examples than this, simulated frames make up the number. INT8 takes its ranges from half of them.
PARITY_FRAMES: dict[Precision, int] = {"float32": 4, "float16": 4, "int8": 32}


def export_bundle(
    model: nn.Module | Network,
    out: Path | str,
    front_end: FrontEndSpec,
    *,
    name: str | None = None,
    examples: Sequence[Frame] = (),
    expected: Expected | None = None,
    passes: int = 10,
    seed: int = 0,
    spread: Spread = Spread(),  # noqa: B008  (immutable)
    precision: Precision = "float16",
    lighting: Lighting = "even",
    calibration: Calibration | None = None,
    report: Callable[[str], None] = lambda line: None,
) -> Bundle:
    """Check the network and write it to `out`, in place of any bundle there. A failure writes nothing.

    `precision` is the lowest that the bundle may be served in. No sample of `examples` enters the bundle.
    `lighting` is that of the references that the network was trained towards; a calibration brings its own.
    """
    network, out = model if isinstance(model, Network) else Network(model), Path(out)
    check_replaceable(out)
    with evaluating([each for each in vars(network).values() if isinstance(each, nn.Module)]):
        frame = examples[0] if examples else simulated_frames(front_end, (), 1)[0]
        member = Member(network, network.model, Case.of(frame, front_end).front_end.network_input)
        if not member.dropouts:
            raise InputError(
                f"{type(network.model).__name__} runs no dropout, so its passes would not differ and it has no "
                "uncertainty. If its dropout layers were built with rate 0, give the rate with --dropout."
            )
        front_end = _with_output_shape(front_end, member.output_shape)
        count = max(KNOWN_FRAME_COUNT, PARITY_FRAMES[precision] - len(examples))
        given = [Case.of(frame, front_end) for frame in examples]
        simulated = [Case.of(frame, front_end) for frame in simulated_frames(front_end, examples, count)]
        cases = given + simulated
        dropouts = member.dropouts
        settings = {
            "front_end": front_end,
            "lighting": calibration.lighting if calibration else lighting,
            "passes": passes,
            "seed": seed,
            "spread": spread,
            "dropouts": dropouts,
        }
        manifest = Manifest.parse({"name": name or out.resolve().name, **settings}, "export")
        for line in _describe(manifest, member, cases[0]):
            report(line)
        stored = rewrite(trace(member), passes).to_onnx(with_shapes=True)
        graph = Graph.from_onnx(stored)

        masks = draw_masks(dropouts, passes, seed)
        compared = given[:SAMPLE_CHECKED_EXAMPLES] + simulated[:KNOWN_FRAME_COUNT]
        references = [checks.Reference.of(case, member, masks, spread) for case in compared]
        checks.check_outputs(network, references, manifest)
        worst = checks.check_samples(graph, manifest, references, masks)
        report(
            f"float32: all {passes} passes of {len(references)} frames are within {worst:.1g} of PyTorch's"
        )
        if expected:
            worst = check_expected(expected, member, references[:-KNOWN_FRAME_COUNT])
            report(f"expected: the image is within {worst:.1g} MAE of yours")
    manifest = with_parity(graph, manifest, precision, cases, report)

    known = []
    for reference in references[-KNOWN_FRAME_COUNT:]:
        image, probability, mwur = Outcome.of(reference.outputs)
        known.append(KnownFrame(reference.case.frame, image, probability, reference.outputs.das, mwur))
    with staged(out) as folder:
        bundle = write_bundle(folder, manifest, {NETWORK: stored, KNOWN_FRAMES: pack_known_frames(known)})
        if calibration:
            check_verdicts(graph, bundle.save_calibration(calibration, folder), cases, report)
    return Bundle.load(out)


def _with_output_shape(spec: FrontEndSpec, shape: tuple[int, ...]) -> FrontEndSpec:
    fitted = spec.model_copy(update={"image_shape": shape})
    if input_shape(fitted) != input_shape(spec):
        raise InputError(
            f"the network makes images of {list(shape)} from an input of {list(input_shape(spec))}, and the "
            f"`{spec.kind}` front end needs them on its own grid. Set that with --image-shape."
        )
    return fitted


def _describe(manifest: Manifest, member: Member, case: Case) -> Iterator[str]:
    spec, (samples, elements) = manifest.front_end, case.frame.samples.shape
    acquisition = case.frame.acquisition
    near_m, far_m = image_depth_m(acquisition, samples)
    then = ", then your preprocessing" if member.network.preprocess else ""
    yield f"input: `{spec.kind}`, {list(input_shape(spec))}{then}"
    if spec.trained_on:
        yield (
            f"takes: {samples} samples at {acquisition.sampling_frequency_hz / 1e6:g} MHz from {elements} "
            f"elements, pulse {acquisition.center_frequency_hz / 1e6:g} MHz; the image is "
            f"{near_m * 1e3:.1f} to {far_m * 1e3:.1f} mm deep (--depth-m)"
        )
    after = " of your postprocessing" if member.network.postprocess else ""
    yield f"outputs{after}: {member.outputs_in_words}; each {list(spec.image_shape)}"
    for dropout in manifest.dropouts:
        yield f"dropout: {dropout.rate:g} in {dropout.layer}, masks {[manifest.passes, *dropout.shape]}"
