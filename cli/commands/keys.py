from pathlib import Path

import click


@click.command("keys")
@click.argument("name", type=click.Path(path_type=Path))
def command(name: Path) -> None:
    """Make a CURVE key pair: NAME.key to hand out, and NAME.key_secret to keep. NAME may be a path."""
    from ...streaming.wire.curve import create_keys

    public, secret = create_keys(name.parent, name.name)
    click.echo(f"{public}: give this to the other side\n{secret}: keep this on this machine")
