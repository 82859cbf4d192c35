from importlib import import_module
from pathlib import Path

import click

from ..options import bundle_options


@click.command()
@click.option("--frames", type=click.IntRange(1, 10_000), default=60, help="Frames to simulate and send.")
@click.option("--fps", type=click.FloatRange(0.1), default=15.0, help="The simulated scanner's frame rate.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="sonoedge-demo",
    help="For the picture and the recording.",
)
@click.option("--view", is_flag=True, help="Open the live viewer, and play on until interrupted.")
@bundle_options
def command(frames: int, fps: float, out: Path, view: bool, bundle: Path | None, backend: str) -> None:
    """Stream a simulated scanner through the daemon, save a picture, and watch a new scanner earn trust."""
    from ...edge.bundle import Bundle
    from ..demo import run_demo

    if view:
        import_module("aiohttp")
    run_demo(frames, fps, out, Bundle.load(bundle).path, backend, view)
