"""Options of the commands that talk to the daemon."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ..edge.choices import DEFAULT_FRAMES, DEFAULT_RESULTS, BackendName
from ..edge.errors import InputError
from .options import Command

if TYPE_CHECKING:
    from ..streaming import CurveKeys, ResultSubscriber

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_config_option = click.option("--config", type=_FILE, help="The daemon's TOML config file.")


def daemon_options(command: Command) -> Command:
    """Gives the command `config`, and flags that are None unless they override it."""
    for name, metavar, text in (
        ("--results", "ENDPOINT", f"Where to publish results. [default: {DEFAULT_RESULTS}]"),
        ("--frames", "ENDPOINT", f"Where the scanner publishes. [default: {DEFAULT_FRAMES}]"),
        ("--backend", "NAME", f"{', '.join(get_args(BackendName))}. [default: auto]"),
        ("--state", "PATH", "Where to keep what audits show, if not in your state folder."),
        ("--bundle", "PATH", "A bundle's folder, if not the shipped one."),
    ):
        click.option(name, metavar=metavar, help=text)(command)
    return _config_option(command)


def key_options(command: Command) -> Command:
    """Gives the command `keys`, which is None without CURVE."""

    @click.option("--secret-key", type=_FILE, help="For CURVE: our own NAME.key_secret.")
    @click.option("--peer-key", type=_FILE, multiple=True, help="For CURVE: the daemon's NAME.key.")
    @functools.wraps(command)
    def with_keys(*args: Any, secret_key: Path | None, peer_key: tuple[Path, ...], **kwargs: Any) -> Any:
        from ..streaming import CurveKeys

        if peer_key and not secret_key:
            raise InputError("--peer-key needs --secret-key as well.")
        return command(*args, keys=secret_key and CurveKeys.load(secret_key, peer_key), **kwargs)

    return with_keys


def subscriber_options(command: Command) -> Command:
    """Gives the command `subscribe`: `ResultSubscriber`, with the daemon's address and the keys."""

    @click.option(
        "--results", metavar="ENDPOINT", help=f"Where the daemon publishes. [default: {DEFAULT_RESULTS}]"
    )
    @_config_option
    @key_options
    @functools.wraps(command)
    def with_subscribe(
        results: str | None, config: Path | None, keys: "CurveKeys | None", **kwargs: Any
    ) -> Any:
        from ..streaming import ResultSubscriber
        from ..streaming.daemon.config import load_config
        from ..streaming.wire.endpoints import reached_locally

        settings = load_config(config)
        if keys is None and settings.results_curve:
            keys = settings.results_curve.load().own()

        def subscribe(backlog: int) -> "ResultSubscriber":
            return ResultSubscriber(results or reached_locally(settings.results), keys=keys, backlog=backlog)

        return command(subscribe=subscribe, **kwargs)

    return with_subscribe
