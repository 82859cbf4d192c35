"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ..edge.choices import BackendName

if TYPE_CHECKING:
    from ..edge.readers import Recording

Command = Callable[..., Any]


def _per_angle(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


_PER_ANGLE: dict[str, Any] = {"type": _per_angle, "metavar": "FLOAT[,...]"}
_SETTINGS: dict[str, dict[str, Any]] = {
    "sampling_frequency_hz": {"type": float, "help": "Samples per second and element."},
    "center_frequency_hz": {"type": float, "help": "Centre frequency of the pulse."},
    "pitch_m": {"type": float, "help": "Distance between element centres."},
    "sound_speed_m_s": {"type": float, "help": "Speed of sound in the medium."},
    "start_time_s": {
        **_PER_ANGLE,
        "help": "First sample's time, from when the wave crosses the array's centre; one, or one per angle.",
    },
    "angle_rad": {**_PER_ANGLE, "help": "Steering angles, positive towards the last element."},
    "demodulation_frequency_hz": {"type": float, "help": "Mixing frequency of IQ data."},
    "depth_m": {
        "type": (float, float),
        "metavar": "NEAR FAR",
        "help": "Depths to show, if not the whole record.",
    },
    "one_way": {
        "is_flag": True,
        "help": "Photoacoustic: sound starts in the tissue at time 0.",
    },
    "axes": {
        "metavar": "NAME,...",
        "help": "A bare array's axes, from frames, angles, samples, elements, iq. Name elements twice for banks.",
    },
    "variable": {"metavar": "NAME", "help": "The array that holds the channel data, in a file with several."},
    "source": {"metavar": "NAME", "help": "The scanner's name, which is what a calibration covers."},
}


def recording_options(command: Command) -> Command:
    """Gives the command `open_file`: `open_recording`, with the settings from the command line."""

    @functools.wraps(command)
    def with_open_file(*args: Any, settings_file: Path | None, **kwargs: Any) -> Any:
        values = {name: kwargs.pop(name) for name in _SETTINGS}
        flags = {name: value for name, value in values.items() if value is not None and value is not False}

        def open_file(path: Path | str, **options: Any) -> "Recording":
            from ..edge.readers import open_recording, read_settings

            from_file = read_settings(settings_file) if settings_file else {}
            recording = open_recording(path, settings={**from_file, **flags}, **options)
            for note in recording.notes:
                click.echo(f"note: {note}", err=True)
            return recording

        return command(*args, open_file=open_file, **kwargs)

    for name, details in reversed(_SETTINGS.items()):
        click.option(f"--{name.replace('_', '-')}", **details)(with_open_file)
    return click.option(
        "--settings",
        "settings_file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A TOML file with any of the settings below. Flags override it, and it overrides the recording.",
    )(with_open_file)


def target_options(command: Command) -> Command:
    """Gives the command `targets` and `target_masks`, to pass on to `open_file`."""
    where = "a folder paired by name, a file, FILE:DATASET, or a dataset in the recording"
    click.option("--target-masks", metavar="WHERE", help="True masks, given like --targets.")(command)
    return click.option("--targets", metavar="WHERE", help=f"True images, 0 to 1: {where}.")(command)


def bundle_options(command: Command) -> Command:
    """Gives the command `bundle` (None for the shipped one) and `backend`."""
    click.option(
        "--backend",
        type=click.Choice(get_args(BackendName)),
        default="auto",
        help="What runs the network.",
    )(command)
    return click.option(
        "--bundle", type=click.Path(path_type=Path), help="A bundle's folder, if not the shipped one."
    )(command)


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")


def check_outputs(outputs: list[Path | None], *, overwrite: bool, inputs: list[Path | None]) -> None:
    """`edge.outputs.check_outputs`, with the running command's settings file and targets among the inputs."""
    from ..edge.outputs import check_outputs

    context = click.get_current_context(silent=True)
    given = context.params if context else {}
    named = [given.get("settings_file")]
    for where in filter(None, (given.get("targets"), given.get("target_masks"))):
        named += [Path(name) for name in (where, where.rpartition(":")[0]) if name]
    check_outputs(outputs, overwrite=overwrite, inputs=[*inputs, *named])


def with_notes(text: str, error: BaseException) -> str:
    """One line, with what was noted on the error's way up, such as where the finished work is."""
    return " ".join([text, *getattr(error, "__notes__", ())])
