"""Finds the subcommands, and turns our errors into one line and an exit code."""

import pkgutil
import sys
from importlib import import_module

import click

from ..edge.errors import SonoedgeError
from ..edge.signals import unwind_on_signals
from . import commands
from .options import with_notes

_EXTRA_OF_MODULE = {
    "torch": "export",
    "safetensors": "export",
    "matplotlib": "calibrate",
    "skimage": "calibrate",
    "sklearn": "calibrate",
    "aiohttp": "view",
    "pyigtl": "igtl",
    "pydicom": "dicom",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return import_module(f"{commands.__name__}.{cmd_name}").command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="sonoedge")
def sonoedge() -> None:
    """Learned ultrasound reconstruction with a live confidence. For research; not a medical device."""


def main() -> None:
    unwind_on_signals()
    try:
        sonoedge(prog_name="sonoedge")
    except (SonoedgeError, OSError) as error:
        click.echo(with_notes(f"error: {error}", error), err=True)
        sys.exit(error.exit_code if isinstance(error, SonoedgeError) else 2)
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_OF_MODULE.get(str(error.name))) is None:
            raise
        click.echo(
            f'error: this needs {error.name}. In the checkout, run: pip install ".[{extra}]"', err=True
        )
        sys.exit(2)
