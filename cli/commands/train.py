from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..options import recording_options, target_options

if TYPE_CHECKING:
    from ...edge.readers import Recording


@click.command()
@click.argument("recordings", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--recipe",
    "recipe_name",
    show_default="focused, or fine-tune with --from",
    help="focused, fine-tune, thesis, photoacoustic, or a TOML file.",
)
@click.option(
    "--from",
    "start",
    is_flag=False,
    flag_value="shipped",
    metavar="[shipped|RUN|FILE]",
    help="Fine-tune the shipped model, a finished run, or a .safetensors file.",
)
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The run's folder."
)
@target_options
@recording_options
def command(
    recordings: tuple[Path, ...],
    recipe_name: str | None,
    start: str | None,
    out: Path,
    targets: str | None,
    target_masks: str | None,
    open_file: Callable[..., "Recording"],
) -> None:
    """Train the dual-branch U-Net, and export it to OUT/bundle.

    RECORDINGS need targets or several angles; without any, the recipe's scenes are simulated. After an
    interruption, the same command goes on where it stopped. For several GPUs or machines:
    torchrun ... -m sonoedge.cli train ...
    """
    from ...training.recipe import load_recipe
    from ...training.run import train
    from ...training.start import find_start

    recipe_name = recipe_name or ("fine-tune" if start else "focused")
    bundle = train(
        load_recipe(recipe_name),
        out,
        recordings,
        partial(open_file, targets=targets, target_masks=target_masks),
        start=find_start(start) if start else None,
        name=Path(recipe_name).stem,
        report=click.echo,
    )
    if bundle and bundle.calibration:
        click.echo(f"This run had finished. {bundle.path} keeps its calibration.")
    elif bundle:
        click.echo(f"Wrote {bundle.path}. `sonoedge calibrate` gives it error bounds.")
