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
@click.option("--recipe", "recipe_name", default="focused", help="A built-in recipe's name, or a TOML file.")
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The run's folder."
)
@target_options
@recording_options
def command(
    recordings: tuple[Path, ...],
    recipe_name: str,
    out: Path,
    targets: str | None,
    target_masks: str | None,
    open_file: Callable[..., "Recording"],
) -> None:
    """Train the dual-branch U-Net, and export it to OUT/bundle.

    RECORDINGS need targets or several angles; without any, the recipe's scenes are simulated. After an
    interruption, the same command goes on where it stopped.
    """
    from ...export import export_bundle
    from ...training.recipe import load_recipe
    from ...training.run import train

    recipe = load_recipe(recipe_name)
    network, front_end = train(
        recipe, out, recordings, partial(open_file, targets=targets, target_masks=target_masks)
    )
    bundle = export_bundle(network, out / "bundle", front_end, name=Path(recipe_name).stem)
    click.echo(f"Wrote {bundle.path}. `sonoedge calibrate` gives it error bounds.")
