"""sonoedge build"""

from pathlib import Path
from typing import get_args

import click

from ...edge.choices import Precision
from ...edge.errors import InputError


@click.command()
@click.option("--bundle", type=click.Path(path_type=Path), help="A bundle's folder, if not the shipped one.")
@click.option("--precision", type=click.Choice(get_args(Precision)), help="By default float16.")
def command(bundle: Path | None, precision: Precision | None) -> None:
    """Build and cache the TensorRT engine for this GPU, and check it on the bundle's known frames."""
    from ...edge.backends import gpu_present, open_backend
    from ...edge.backends.cuda.cache import cache_folder
    from ...edge.bundle import Bundle
    from ...edge.parity import reproduce_known_frames

    loaded = Bundle.load(bundle)
    if not gpu_present():
        raise InputError(
            "this machine has no NVIDIA GPU. An engine is built where it runs; the CPU needs none."
        )
    click.echo(
        f"Building the engine of {loaded.name}, unless it is in {cache_folder()}. This can take minutes."
    )
    with open_backend(loaded, "tensorrt", precision=precision) as backend:
        parity = reproduce_known_frames(loaded, backend)
    click.echo(
        f"In {backend.precision} it reproduces the known frames: MWUR within {parity.mwur:.2%}, "
        f"image within {parity.image_mae:.1g} MAE."
    )
