"""A whole training run in one folder: data, checkpoints, weights and the bundle."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from safetensors.torch import save_file

from ..edge.errors import InputError
from ..edge.front_ends.spec import FrontEndSpec, TrainedAcquisition
from ..edge.readers import Recording, open_recording
from ..edge.schema import Schema
from ..simulation.dataset import write_scenes
from .examples import Examples, write_examples
from .network import DualBranchUNet
from .recipe import Recipe
from .trainer import fit


class _Run(Schema):
    """What a folder was started with. It is resumed only with the same."""

    version: int = 1
    recipe: Recipe
    recordings: tuple[str, ...]
    frames: int
    front_end: FrontEndSpec


def train(
    recipe: Recipe,
    out: Path,
    recordings: Sequence[Path] = (),
    open_file: Callable[[Path], Recording] = open_recording,
) -> tuple[DualBranchUNet, FrontEndSpec]:
    """Train on `recordings`, or on the recipe's simulated scenes, going on from whatever `out` holds."""
    record, scenes, examples = out / "run.json", out / "scenes.h5", out / "examples.npy"
    if out.exists() and not record.exists() and set(out.iterdir()) - {scenes}:
        raise InputError(f"{out} is not empty and holds no training run. Choose another --out.")
    if not recordings:
        write_scenes(scenes, recipe.scenes.kind, recipe.scenes.count, recipe.scenes.seed, os.cpu_count() or 1)
    with ExitStack() as stack:
        opened = [stack.enter_context(open_file(path)) for path in recordings or [scenes]]
        frames = sum(map(len, opened)) if recordings else recipe.scenes.count
        trained_on = None
        if recipe.front_end != "focused":
            first = next(iter(opened[0])).frame
            samples, elements = first.samples.shape
            trained_on = TrainedAcquisition(acquisition=first.acquisition, samples=samples, elements=elements)
        spec = FrontEndSpec(kind=recipe.front_end, trained_on=trained_on)
        names = tuple(str(path.resolve()) for path in recordings)
        run = _Run(recipe=recipe, recordings=names, frames=frames, front_end=spec).model_dump_json(indent=1)
        if examples.exists() and record.read_text(encoding="utf-8") != run:
            raise InputError(f"{out} holds a run with another recipe or other data. Choose another --out.")
        if not examples.exists():
            out.mkdir(parents=True, exist_ok=True)
            record.write_text(run, encoding="utf-8")
            write_examples(examples, islice(chain(*opened), frames), frames, spec)
    network = fit(recipe, spec, Examples(examples, spec), out / "checkpoint.pt")
    save_file(network.state_dict(), out / "weights.safetensors")
    return network, spec
