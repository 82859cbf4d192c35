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
from ..edge.graph.importing import origin_of
from ..edge.graph.network import Graph
from ..edge.graph.rewrites import rewrite
from ..edge.graph.support import lacking_in_pytorch, lacking_in_tensorrt
from ..edge.masks import draw_masks
from ..edge.parity import Outcome
from . import checks
from .ensemble import Ensemble
from .expected import Expected, check_expected
from .frames import Case, simulated_frames
from .network import Network
from .precisions import check_verdicts, with_parity
from .switches import evaluating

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
    passes: int | None = None,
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
    count = max(KNOWN_FRAME_COUNT, PARITY_FRAMES[precision] - len(examples))
    frames = [*examples, *simulated_frames(front_end, examples, count)]
    with evaluating(network.modules):
        ensemble = Ensemble(network, Case.of(frames[0], front_end).front_end.network_input)
        front_end = _with_output_shape(front_end, ensemble.members[0].output_shape)
        cases = [Case.of(frame, front_end) for frame in frames]
        given, simulated = cases[: len(examples)], cases[len(examples) :]
        for line in _describe(front_end, ensemble, frames[0]):
            report(line)
        settings = {
            "name": name or out.resolve().name,
            "front_end": front_end,
            "lighting": calibration.lighting if calibration else lighting,
            "passes": ensemble.passes(passes),
            "members": len(ensemble.members),
            "seed": seed,
            "spread": spread,
            "dropouts": ensemble.dropouts,
        }
        Manifest.parse(settings, "export")  # A bad setting is told before the slow step.
        stored = rewrite(ensemble.traced()).to_onnx(with_shapes=True)
        graph = Graph.from_onnx(stored)
        settings |= {"dropouts": ensemble.dropouts, "passes": ensemble.passes(passes)}
        manifest = Manifest.parse(settings, "export")
        for line in _describe_graph(graph, manifest):
            report(line)

        masks = draw_masks(manifest.dropouts, manifest.rounds, seed)
        compared = given[:SAMPLE_CHECKED_EXAMPLES] + simulated[:KNOWN_FRAME_COUNT]
        references = [checks.Reference.of(case, ensemble, masks, spread) for case in compared]
        checks.check_outputs(network, references, manifest)
        worst = checks.check_samples(graph, manifest, references, masks)
        report(
            f"float32: all {manifest.passes} passes of {len(references)} frames are within {worst:.1g} of PyTorch's"
        )
        if expected:
            worst = check_expected(expected, ensemble, references[:-KNOWN_FRAME_COUNT])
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


def _describe(spec: FrontEndSpec, ensemble: Ensemble, frame: Frame) -> Iterator[str]:
    acquisition, (samples, elements) = frame.acquisition, frame.samples.shape
    near_m, far_m = image_depth_m(acquisition, samples)
    then = ", then your preprocessing" if ensemble.network.preprocess else ""
    yield f"input: `{spec.kind}`, {list(input_shape(spec))}{then}"
    if spec.trained_on:
        yield (
            f"takes: {samples} samples at {acquisition.sampling_frequency_hz / 1e6:g} MHz from {elements} "
            f"elements, pulse {acquisition.center_frequency_hz / 1e6:g} MHz; the image is "
            f"{near_m * 1e3:.1f} to {far_m * 1e3:.1f} mm deep (--depth-m)"
        )
    after = " of your postprocessing" if ensemble.network.postprocess else ""
    for words in dict.fromkeys(member.outputs_in_words for member in ensemble.members):
        yield f"outputs{after}: {words}; each {list(spec.image_shape)}"


def _describe_graph(graph: Graph, manifest: Manifest) -> Iterator[str]:
    if manifest.members > 1:
        yield f"ensemble: {manifest.members} members share {manifest.passes} passes"
    for dropout in manifest.dropouts:
        yield f"dropout: {dropout.rate:g} in {dropout.layer}, masks {[manifest.rounds, *dropout.shape]}"
    for backend, nodes in (
        ("tensorrt", lacking_in_tensorrt(graph)),
        ("torch-cuda", lacking_in_pytorch(graph)),
    ):
        if lacking := dict.fromkeys(f"{node.op} (in {origin_of(node.output)})" for node in nodes):
            yield f"{backend}: cannot serve this bundle, since it lacks {', '.join(lacking)}"
