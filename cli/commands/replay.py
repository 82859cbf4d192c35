import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, get_args

import click

from ...edge.choices import BackendName, MaskMode
from ...edge.errors import InputError
from ..options import (
    bundle_options,
    check_outputs,
    overwrite_option,
    recording_options,
    target_options,
    with_notes,
)

if TYPE_CHECKING:
    from ...edge.readers import Recording
    from ...edge.reconstructor import Reconstructor
    from ...edge.replay import Summary

_FILE = click.Path(dir_okay=False, path_type=Path)
_DEFAULT_FRAME_MS = 100.0


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", type=_FILE, help="The result file (HDF5), with one row per frame.")
@click.option("--report", type=_FILE, help="A validation report, as one HTML page.")
@click.option("--against", type=click.Path(path_type=Path), help="Earlier results; exit 1 if these differ.")
@click.option(
    "--png", type=click.Path(path_type=Path), help="NAME.png for the first frame, or a folder for all."
)
@click.option("--gif", type=_FILE, help="An animation of DAS, reconstruction, mask and uncertainty.")
@click.option("--dicom", type=_FILE, help="The reconstructions as a DICOM ultrasound cine.")
@click.option(
    "--fps",
    type=click.FloatRange(0.01, 1e5),
    help="Frame rate of the GIF and the cine; by default the recording's, or else 10.",
)
@overwrite_option
@bundle_options
@click.option(
    "--masks",
    type=click.Choice(get_args(MaskMode)),
    default="fixed",
    help="Dropout masks: one set, or one per frame.",
)
@click.option(
    "--audits/--no-audits", default=True, help="Compound the angles of each frame that has several."
)
@target_options
@recording_options
def command(
    file: Path,
    out: Path | None,
    report: Path | None,
    against: Path | None,
    png: Path | None,
    gif: Path | None,
    dicom: Path | None,
    fps: float | None,
    overwrite: bool,
    bundle: Path | None,
    backend: BackendName,
    masks: MaskMode,
    audits: bool,
    targets: str | None,
    target_masks: str | None,
    open_file: Callable[..., "Recording"],
) -> None:
    """Reconstruct a recording, or a folder of them, as the daemon would."""
    from ...edge.bundle import Bundle
    from ...edge.outputs import whole
    from ...edge.result_file import read_results

    # Whatever can be refused is refused before the long part.
    outputs = [out, report, png, gif, dicom]
    check_outputs(outputs, overwrite=overwrite, inputs=[file, against])
    if png and png.exists() and png.is_dir() == (png.suffix.lower() == ".png"):
        raise InputError(
            f"{png} is in the way: --png takes a file that ends in .png, or a folder that does not."
        )
    for wanted, module in ((report, "...calibration.report"), (dicom, "...edge.display.dicom")):
        if wanted:
            import_module(module, __package__)
    if against:
        read_results(against).close()
    loaded = Bundle.load(bundle)
    with ExitStack() as stack:
        recording = stack.enter_context(
            open_file(
                file,
                targets=targets,
                target_masks=target_masks,
                image_shape=loaded.manifest.front_end.image_shape
                if report or targets or target_masks
                else None,
                all_angles=audits,
            )
        )
        check_outputs(outputs, overwrite=overwrite, inputs=[*recording.paths, loaded.path])
        results = out
        if results is None and (against or any(outputs)):
            results = Path(stack.enter_context(TemporaryDirectory(prefix="sonoedge-"))) / "results.h5"

        from ...edge.reconstructor import Reconstructor

        with Reconstructor(loaded, backend=backend, masks=masks) as reconstructor:
            click.echo(f"bundle    {loaded.name}, on {reconstructor.backend.name}")
            summary = _replay(recording, reconstructor, results, is_kept=out is not None)
        click.echo(summary)
        if results is None:
            click.echo("Nothing was saved: pass --out, --report, --png, --gif or --dicom.")
            return
        if report:
            from ...calibration.report import write_report

            with whole(report) as partial:
                unusable = [
                    (code, count, summary.texts[code]) for code, count in summary.unusable.most_common()
                ]
                write_report(results, partial, loaded, recording if summary.errors else None, unusable)
        if png or gif or dicom:
            _write_pictures(results, png, gif, dicom, fps)
        for path in filter(None, outputs):
            click.echo(f"wrote     {path}")
        if against:
            from ...calibration.compare import compare_results

            click.echo(compare_results(results, against))


def _replay(
    recording: "Recording", reconstructor: "Reconstructor", results: Path | None, is_kept: bool
) -> "Summary":
    from ...edge.progress import Progress
    from ...edge.replay import replay, saving
    from ...edge.signals import held_signals

    about = {
        "recording": click.format_filename(recording.path.resolve().name),
        "notes": click.format_filename("\n".join(recording.notes)),
    }
    image_shape = reconstructor.bundle.manifest.front_end.image_shape
    try:
        with (
            held_signals() as signals,
            saving(results, about, image_shape) if results else nullcontext() as writer,
            Progress(recording, unit="frame", leave=False, disable=None) as frames,
        ):
            summary = replay(takewhile(lambda _: not signals, frames), reconstructor, writer)
            if signals:
                sys.exit(128 + signals[0])
    except BaseException as error:
        if not is_kept:
            error.__notes__ = []  # they name a temporary file, which is about to go
        if isinstance(error, SystemExit):
            click.echo(with_notes("Interrupted.", error), err=True)
        raise
    return summary


def _write_pictures(
    path: Path, png: Path | None, gif: Path | None, dicom: Path | None, fps: float | None
) -> None:
    from ...edge.display import cine
    from ...edge.result_file import read_results

    with read_results(path) as results:
        frame_ms = 1e3 / fps if fps else cine.frame_time_ms(results)
        if frame_ms is None and (gif or dicom) and len(results) > 1:
            click.echo(
                "note: the recording has no timestamps, so it plays at 10 frames/s. See --fps.", err=True
            )
        if png:
            cine.write_png(results, png)
        if gif:
            cine.write_gif(results, gif, frame_ms or _DEFAULT_FRAME_MS)
        if dicom:
            from ...edge.display.dicom import write_dicom

            write_dicom(results, dicom, frame_ms or _DEFAULT_FRAME_MS)
