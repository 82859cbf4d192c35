"""sonoedge export"""

import ast
from collections.abc import Callable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ...edge.choices import MAX_PASSES, MIN_PASSES, FrontEndKind, Precision, SpreadKind
from ...edge.errors import InputError
from ..options import check_outputs, overwrite_option, recording_options

if TYPE_CHECKING:
    from ...edge.acquisition import Frame
    from ...edge.bundle import Bundle
    from ...edge.front_ends.spec import FrontEndSpec
    from ...edge.readers import Recording

_MOST_EXAMPLES = 32
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _argument(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _rate(text: str) -> tuple[str, float]:
    pattern, _, rate = text.rpartition("=")
    return pattern or "*", float(rate)


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _outputs(text: str) -> tuple[str, ...] | dict[str, str]:
    names = _names(text)
    if "=" not in text:
        return names
    keys = {name.strip(): key.strip() for name, key in (each.split("=", 1) for each in names)}
    if len(keys) < len(names) or len(set(keys.values())) < len(names):
        raise ValueError("a name or a key is given twice")
    return keys


@click.command()
@click.option(
    "--model",
    required=True,
    multiple=True,
    metavar="FILE.py:CALLABLE",
    help="What makes the untrained network; or an ONNX file, or several for an ensemble.",
)
@click.option("--model-arg", multiple=True, type=_argument, metavar="NAME=VALUE", help="An argument for it.")
@click.option(
    "--weights", multiple=True, type=_FILE, help="A checkpoint or safetensors; several make an ensemble."
)
@click.option("--weights-key", metavar="KEY", help="Which weights to take from a checkpoint with several.")
@click.option(
    "--front-end", required=True, type=click.Choice(get_args(FrontEndKind)), help="The network's input."
)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The bundle's folder.")
@click.option(
    "--example",
    type=click.Path(exists=True, path_type=Path),
    help="A recording to check on; `iq` and `rf` need it.",
)
@click.option("--expect", type=_FILE, help="Your own outputs for the example's first frames (.npy or .npz).")
@click.option("--preprocess", metavar="FILE.py:CALLABLE", help="Your normalising and resizing, in PyTorch.")
@click.option(
    "--postprocess", metavar="FILE.py:CALLABLE", help="What brings its outputs to [0, 1], in PyTorch."
)
@click.option(
    "--outputs",
    type=_outputs,
    metavar="NAME[=KEY],...",
    help="Such as mask,image or image=recon,mask=seg or image.",
)
@click.option("--logits", type=_names, metavar="NAME,...", help="The outputs that still need a sigmoid.")
@click.option(
    "--dropout", multiple=True, type=_rate, metavar="[LAYERS=]RATE", help="Such as 0.5, or 'decoder.*=0.1'."
)
@click.option(
    "--passes", type=click.IntRange(MIN_PASSES, MAX_PASSES), help="T; for one model, 10 by default."
)
@click.option("--seed", default=0, help="What the masks follow from.")
@click.option("--spread", type=click.Choice(get_args(SpreadKind)), default="std", help="The uncertainty map.")
@click.option("--ddof", type=click.IntRange(0, 1), default=0, help="Its divisor is T minus this.")
@click.option(
    "--image-shape",
    type=(click.IntRange(2), click.IntRange(2)),
    default=(256, 128),
    metavar="DEPTH WIDTH",
    help="The grid of every front end but `rf`.",
)
@click.option("--dynamic-range-db", default=60.0, help="What 0 to 1 spans in the network's image.")
@click.option(
    "--precision",
    type=click.Choice(get_args(Precision)),
    default="float16",
    help="The lowest to check and allow.",
)
@click.option(
    "--calibration", type=click.Path(path_type=Path), metavar="BUNDLE", help="Keep this bundle's calibration."
)
@overwrite_option
@recording_options
def command(open_file: Callable[..., "Recording"], out: Path, overwrite: bool, **given: Any) -> None:
    """Turn your own trained network into a bundle, and check that nothing changed."""
    preview = out.resolve().with_name(f"{out.resolve().name}-preview.png")
    code = filter(None, (*given["model"], given["preprocess"], given["postprocess"]))
    sources = [Path(name) for where in code for name in (where, where.rpartition(":")[0]) if name]
    inputs = [*sources, *given["weights"], given["example"], given["expect"]]
    check_outputs([out, preview], overwrite=overwrite, inputs=inputs)
    examples = []
    if given["example"]:
        with open_file(given["example"], all_angles=False) as recording:
            examples = [recorded.frame for recorded in islice(recording, _MOST_EXAMPLES)]
    front_end = _front_end(given["front_end"], examples, given["image_shape"], given["dynamic_range_db"])

    from ...edge.bundle import Bundle, Spread
    from ...export import Network, export_bundle, loading
    from ...export.expected import Expected

    calibration = given["calibration"] and Bundle.load(given["calibration"]).calibration
    if given["calibration"] and not calibration:
        raise InputError(f"{given['calibration']} has no calibration.")
    models = loading.load_models(
        given["model"], dict(given["model_arg"]), given["weights"], given["weights_key"], click.echo
    )
    preprocess, postprocess = (
        given[key] and loading.load_step(given[key]) for key in ("preprocess", "postprocess")
    )
    bundle = export_bundle(
        Network(
            models, preprocess, given["outputs"], given["logits"] or (), dict(given["dropout"]), postprocess
        ),
        out,
        front_end,
        examples=examples,
        expected=given["expect"] and Expected.load(given["expect"]),
        passes=given["passes"],
        seed=given["seed"],
        spread=Spread(kind=given["spread"], ddof=given["ddof"]),
        precision=given["precision"],
        calibration=calibration,
        report=click.echo,
    )
    _finish(bundle, examples, preview)


def _front_end(
    kind: FrontEndKind, examples: list["Frame"], shape: tuple[int, int], range_db: float
) -> "FrontEndSpec":
    from ...edge.front_ends.spec import FOR_ONE_PROBE, FrontEndSpec

    settings = {"image_shape": shape, "dynamic_range_db": range_db}
    if examples:
        return FrontEndSpec.like(examples[0], kind, **settings)
    if kind in FOR_ONE_PROBE:
        raise InputError(
            f"an `{kind}` network knows one probe and depth. Give a recording of them with --example."
        )
    return FrontEndSpec.parse({"kind": kind, **settings}, "the front end")


def _finish(bundle: "Bundle", examples: list["Frame"], preview: Path) -> None:
    from ...edge.backends import gpu_present
    from ...edge.bundle import NETWORK
    from ...edge.display.pictures import side_by_side
    from ...edge.graph.network import Graph
    from ...edge.graph.support import lacking_in_tensorrt
    from ...edge.outputs import whole
    from ...edge.reconstructor import Reconstructor

    # It may show a patient, so it stands beside the bundle and not in it.
    with Reconstructor(bundle, backend="cpu") as reconstructor:
        frame = examples[0] if examples else bundle.known_frames()[0].frame
        picture = side_by_side(reconstructor.reconstruct(frame))
    with whole(preview) as partial:
        picture.save(partial)
    click.echo(f"Wrote {bundle.path}. Look at {preview}: its first two panels should show the same scene.")
    can_build = gpu_present() and find_spec("tensorrt") and find_spec("pycuda")
    if can_build and not lacking_in_tensorrt(Graph.from_onnx(bundle.read(NETWORK))):
        click.echo("Building the TensorRT engine; this can take minutes.")
        Reconstructor(bundle, backend="tensorrt").close()
        click.echo("The engine reproduces the known frames.")
