import os
from pathlib import Path
from typing import get_args

import click

from ...edge.choices import SceneKind
from ..options import check_outputs


@click.command()
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="Recording to write."
)
@click.option(
    "--scenes",
    "kind",
    type=click.Choice(get_args(SceneKind)),
    default="tissue",
    help="Tissue under varied probes, the thesis's cyst at 1290 x 128, or lit vessels at 790 x 128.",
)
@click.option("--count", type=click.IntRange(1), default=100, help="Number of scenes, one frame each.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Different seeds share no scene.")
@click.option("--threads", type=click.IntRange(1), default=os.cpu_count() or 1, help="Scenes made at once.")
def command(out: Path, kind: SceneKind, count: int, seed: int, threads: int) -> None:
    """Simulate RF frames with their targets and masks.

    Run it again to finish an interrupted file, or with a higher --count to extend it.
    """
    from ...simulation.dataset import write_scenes

    out.parent.mkdir(parents=True, exist_ok=True)
    check_outputs([out], overwrite=True, inputs=[])
    write_scenes(out, kind, count, seed, threads)
    click.echo(f"{out} holds at least {count} {kind} scenes.")
