from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..options import check_outputs, recording_options

if TYPE_CHECKING:
    from ...edge.readers import Recording

_MODULE_OF_STUDY = {
    **dict.fromkeys(("baseline", "losses", "reduced", "photoacoustics"), "networks"),
    **dict.fromkeys(("scores", "real", "dropout", "normalisation"), "scores"),
    "sure": "sure.study",
}


@click.command()
@click.argument("name", type=click.Choice(list(_MODULE_OF_STUDY)), metavar="NAME")
@click.argument("recordings", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--scale",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="The fraction of the frames and of the epochs. On a CPU, try 0.1.",
)
@click.option(
    "--shrink",
    type=click.Choice(["1", "2", "4", "8"]),
    default="1",
    help="Divide each frame's samples and elements, and the image's sides, by this.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="studies",
    help="Studies in one folder share their scenes and networks.",
)
@recording_options
def command(
    name: str,
    recordings: tuple[Path, ...],
    scale: float,
    shrink: str,
    out: Path,
    open_file: Callable[..., "Recording"],
) -> None:
    """Rerun a published experiment, and write its tables and plots beside the published figures.

    RECORDINGS are the real frames to compare with. After an interruption, the same command goes on where it
    stopped.

    \b
    baseline        the thesis's network: MAE, Dice and r
    scores          MWUR, UQmean and UQmax against MAE
    real            simulated against real frames (needs RECORDINGS)
    dropout         nine dropout settings at inference
    normalisation   two ways to normalise MWUR
    losses          MAE, MWUR and their weighted sum
    reduced         1/4, 1/8 and 1/16 of the data
    photoacoustics  one-way frames and a concentration map
    sure            Stein's estimate against the true error
    """
    from ...training.kept import alone_in
    from ...training.studies.lab import Lab
    from ...training.studies.report import REPORT

    if name == "sure" and shrink != "1":
        raise click.UsageError("--shrink is for the thesis's studies. Use --scale.")
    module = import_module(f"...training.studies.{_MODULE_OF_STUDY[name]}", __package__)
    # A trial at a small scale must not replace the report of a long run.
    words = [name, f"{scale:g}"]
    if shrink != "1":
        words.append(f"shrink{shrink}")
    if recordings:
        words.append(recordings[0].stem)
    folder = out / "-".join(words)
    with ExitStack() as stack:
        opened = [stack.enter_context(open_file(path, all_angles=False)) for path in recordings]
        stack.enter_context(alone_in(out))
        check_outputs([folder], overwrite=True, inputs=[*recordings])
        if name == "sure":
            folder.mkdir(exist_ok=True)
            module.run(scale, folder, opened)
        else:
            recipe = "photoacoustic" if name == "photoacoustics" else "thesis"
            getattr(module, name)(Lab(recipe, scale, int(shrink), out / "runs", opened), folder)
    click.echo((folder / REPORT).read_text(encoding="utf-8"))
    click.echo(f"Wrote {folder / REPORT}.")
