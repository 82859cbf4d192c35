from pathlib import Path

import click

from ...edge.errors import CheckFailed
from ..stream_options import daemon_options

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("doctor")
@daemon_options
def command(config: Path | None, **flags: object) -> None:
    """Check that `serve` can run here with these settings, and say how to mend what cannot.

    Checking the bundle builds its TensorRT engine if there is none yet.
    """
    from ...streaming.daemon.config import load_config
    from ...streaming.daemon.doctor import examine

    failed = []
    for name, level, text in examine(load_config(config, flags)):
        click.echo(f"{click.style(f'{level:4}', fg=_COLOURS.get(level))}  {name:16}  {text}")
        if level == "FAIL":
            failed.append(name)
    if failed:
        raise CheckFailed(f"these checks failed: {', '.join(failed)}.")
