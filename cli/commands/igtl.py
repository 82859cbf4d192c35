from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from ..stream_options import subscriber_options

if TYPE_CHECKING:
    from ...streaming import ResultSubscriber


@click.command("igtl")
@subscriber_options
@click.option(
    "--port", type=click.IntRange(0, 65535), default=18944, help="On 127.0.0.1; 0 takes a free one."
)
def command(subscribe: Callable[[int], "ResultSubscriber"], port: int) -> None:
    """Serve the live results over OpenIGTLink, for 3D Slicer."""
    from ...streaming.viewing.igtl import run_igtl

    with subscribe(1) as subscriber:
        run_igtl(subscriber, port, lambda address: click.echo(f"the OpenIGTLink server is at {address}"))
