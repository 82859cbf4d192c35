import webbrowser
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from ..stream_options import subscriber_options

if TYPE_CHECKING:
    from ...streaming import ResultSubscriber


@click.command("view")
@subscriber_options
@click.option("--port", type=click.IntRange(0, 65535), default=8550, help="On 127.0.0.1; 0 takes a free one.")
@click.option("--open/--no-open", "open_browser", default=True, help="Open the page in a browser.")
def command(subscribe: Callable[[int], "ResultSubscriber"], port: int, open_browser: bool) -> None:
    """Show the live results in a browser."""
    import os
    import sys
    import threading

    from ...streaming.viewing.web import run_viewer

    def announce(url: str) -> None:
        click.echo(f"the viewer is at {url}")
        # With no display, Python would start a text browser in this terminal.
        if open_browser and (
            sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
        ):
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with subscribe(1) as subscriber:
        run_viewer(subscriber, port, announce)
