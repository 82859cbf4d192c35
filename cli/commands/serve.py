import logging
import os
from pathlib import Path

import click

from ...edge.errors import SonoedgeError
from ..stream_options import daemon_options


@click.command("serve")
@daemon_options
def command(config: Path | None, **flags: object) -> None:
    """Run the daemon: RF frames in, results out. Flags override the config file; SIGHUP reloads it."""
    from ...streaming.daemon.config import load_config
    from ...streaming.daemon.supervisor import Daemon

    # The journal has its own clock.
    clock = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{clock}%(levelname)s %(message)s")
    logging.getLogger("sonoedge").setLevel(logging.INFO)
    exit_code = 0
    try:
        Daemon(lambda: load_config(config, flags)).run()
    except SonoedgeError as error:
        click.echo(f"error: {error}", err=True)
        exit_code = error.exit_code
    # Sockets and recordings are closed. Unloading the libraries takes a second, and crashes a stuck backend.
    os._exit(exit_code)
