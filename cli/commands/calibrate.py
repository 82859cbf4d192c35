from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...edge.choices import BackendName
from ..options import bundle_options, check_outputs, overwrite_option, recording_options, target_options

if TYPE_CHECKING:
    from ...edge.readers import Recording


@click.command()
@click.argument("recordings", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The calibrated bundle."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, min_open=True),
    help="The largest MAE to trust; by default the median MAE of plain DAS on these frames.",
)
@overwrite_option
@bundle_options
@target_options
@recording_options
def command(
    recordings: tuple[Path, ...],
    out: Path,
    tolerance: float | None,
    overwrite: bool,
    bundle: Path | None,
    backend: BackendName,
    targets: str | None,
    target_masks: str | None,
    open_file: Callable[..., "Recording"],
) -> None:
    """Measure a bundle's error on RECORDINGS, so that their scanner's frames get bounds and can be trusted.

    RECORDINGS are files or folders, with targets or several angles, of at least 29 different scenes. The
    daemon's own recordings serve as they are. The bundle's other sources stay calibrated.
    """
    from ...calibration.calibrate import calibrate
    from ...edge.bundle import Bundle, check_replaceable
    from ...edge.progress import Progress
    from ...edge.reconstructor import Reconstructor
    from ...training.examples import trained_scenes

    check_outputs([out], overwrite=overwrite, inputs=[*recordings])
    check_replaceable(out)
    loaded = Bundle.load(bundle)
    references = {
        "targets": targets,
        "target_masks": target_masks,
        "image_shape": loaded.manifest.front_end.image_shape,
    }
    with ExitStack() as stack:
        opened = [stack.enter_context(open_file(path, **references)) for path in recordings]
        check_outputs([out], overwrite=overwrite, inputs=[path for each in opened for path in each.paths])
        reconstructor = stack.enter_context(Reconstructor(loaded, backend=backend))
        click.echo(f"bundle     {loaded.name}, on {reconstructor.backend.name}")
        frames = Progress(
            chain(*opened), total=sum(map(len, opened)), unit="frame", leave=False, disable=None
        )
        calibration = calibrate(reconstructor, frames, tolerance, click.echo, trained_scenes(loaded.path))
    click.echo(f"wrote      {loaded.save_calibration(calibration, out).path}")
