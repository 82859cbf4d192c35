"""A whole training run in one folder: data, checkpoints, weights and the bundle."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from safetensors.torch import save

from ..edge.bundle import MANIFEST, Bundle, sha256
from ..edge.choices import Lighting
from ..edge.errors import CheckFailed, InputError
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.outputs import remove_leftovers, write_whole
from ..edge.readers import Recording, open_recording
from ..edge.schema import Schema
from ..export import export_bundle
from .dataset import Dataset
from .evaluation import SUMMARY_HEADER, score
from .examples import EXAMPLES, Examples, write_examples
from .kept import LOCK, alone_in
from .network import DualBranchUNet
from .recipe import Recipe
from .start import WEIGHTS, load_start, mask_guesser
from .studies.report import table
from .team import join_team
from .trainer import fit

_RECORD, _SCENES = "run.json", "scenes.h5"
_CHECKPOINT, _BUNDLE = "checkpoint.pt", "bundle"


class _Run(Schema):
    """What a folder was started with. It is resumed only with the same."""

    version: Literal[1, 2] = 2
    lighting: Lighting = "plain"
    """Version 1 has no such key."""
    recipe: Recipe
    recordings: tuple[str, ...]
    frames: int
    front_end: FrontEndSpec
    data_digest: str | None = None
    start_digest: str | None = None

    @classmethod
    def read(cls, out: Path) -> "_Run":
        if not (out / _RECORD).exists():
            raise InputError(f"This machine does not see {out / _RECORD}. All machines must share --out.")
        return cls.model_validate_json((out / _RECORD).read_bytes())


def train(
    recipe: Recipe,
    out: Path,
    recordings: Sequence[Path] = (),
    open_file: Callable[[Path], Recording] = open_recording,
    *,
    start: Path | None = None,
    name: str | None = None,
    report: Callable[[str], None] = print,
) -> Bundle | None:
    """Train on `recordings`, or on the recipe's scenes, going on from whatever `out` holds, and export.

    `start` is a weights file to fine-tune. Under torchrun, only the first process returns the bundle.
    """
    with ExitStack() as stack:
        team = stack.enter_context(join_team())
        team.share(recipe.batch)
        data = None
        if team.leads:
            remove_leftovers(out)
            held = {path.name for path in out.glob("*")}
            if _RECORD not in held and held - {_SCENES, LOCK}:
                raise InputError(f"{out} is not empty and holds no training run. Choose another --out.")
            stack.enter_context(alone_in(out))
            opened = [stack.enter_context(open_file(path)) for path in recordings]
            data = _prepare(recipe, out, opened, start)
            if data.left_out:
                report(f"note: {len(data.left_out)} frames are left out. The first: {data.left_out[0].text}")
        team.wait()
        examples = Examples(out / EXAMPLES, _Run.read(out).front_end)
        if team.leads and not examples.has_masks:
            report("note: no frame has a mask, so this bundle's masks will mean nothing. See --target-masks.")
        before = load_start(start, recipe, examples.spec) if start else None
        if (out / WEIGHTS).exists():
            network = load_start(out / WEIGHTS, recipe, examples.spec)
        else:
            network = fit(recipe, examples, out / _CHECKPOINT, before and before.state_dict(), team)
            if team.leads:
                write_whole(out / WEIGHTS, save(network.state_dict()))
        if data is None:
            return None
        bundles = {"": _export(network, out / _BUNDLE, recipe, data, name)}
        if before and data.count > len(examples):
            bundles[", before"] = _export(before, out / "bundle-before", recipe, data, name)
        rows = [
            [part + when, *score(bundle, data.frames(held_out), len(held_out)).summary()]
            for part, held_out in data.rows.items()
            for when, bundle in bundles.items()
            if part != "training" and held_out
        ]
        if rows:
            report(table(("held out", *SUMMARY_HEADER), rows))
        return bundles[""]


def _prepare(recipe: Recipe, out: Path, recordings: Sequence[Recording], start: Path | None) -> Dataset:
    names = tuple(str(recording.path.resolve()) for recording in recordings)
    has_begun = any((out / name).exists() for name in (EXAMPLES, _CHECKPOINT, WEIGHTS, _BUNDLE))
    began = _Run.read(out) if has_begun else None
    other = InputError(f"{out} holds a run with another recipe, start or data. Choose another --out.")
    if began and (began.recipe, began.recordings) != (recipe, names):
        raise other
    lighting = began.lighting if began else "even"
    data = (
        Dataset(recipe, recordings, lighting=lighting)
        if recordings
        else Dataset.simulated(recipe, out / _SCENES)
    )
    run = _Run(
        version=began.version if began else 2,
        lighting=began.lighting if began else data.lighting,
        recipe=recipe,
        recordings=names,
        frames=data.count,
        front_end=data.spec,
        data_digest=data.digest() if recordings else None,
        start_digest=sha256(start.read_bytes()) if start else None,
    )
    if began is None:
        write_whole(out / _RECORD, run.model_dump_json(indent=1).encode())
    elif began != run:
        raise other
    if not (out / EXAMPLES).exists():
        guess_mask = mask_guesser(load_start(start, recipe, data.spec), data.spec) if start else None
        rows = data.rows["training"]
        write_examples(out / EXAMPLES, data.frames(rows), len(rows), data.spec, guess_mask)
    return data


def _export(network: DualBranchUNet, out: Path, recipe: Recipe, data: Dataset, name: str | None) -> Bundle:
    if (out / MANIFEST).exists():  # It may have been calibrated since.
        return Bundle.load(out)
    settings = {
        "name": name,
        "examples": [data.first.frame],
        "passes": recipe.passes,
        "lighting": data.lighting,
    }
    try:
        return export_bundle(network, out, data.spec, **settings)
    except CheckFailed:  # A network that half precision disturbs still serves in single.
        return export_bundle(network, out, data.spec, precision="float32", **settings)
