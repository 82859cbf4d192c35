"""sonoedge bench"""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ...edge.choices import MaskMode, Precision
from ..options import bundle_options, recording_options

if TYPE_CHECKING:
    from ...edge.readers import Recording


@click.command()
@bundle_options
@click.option(
    "--example",
    type=click.Path(exists=True, path_type=Path),
    help="Time this recording's frames, not simulated ones.",
)
@click.option(
    "--frames", "count", type=click.IntRange(1), default=200, help="How many frames each stage is timed on."
)
@click.option("--seconds", type=click.FloatRange(0), default=3.0, help="How long each peer is timed for.")
@click.option("--precision", type=click.Choice(get_args(Precision)), help="By default as served.")
@click.option(
    "--masks",
    type=click.Choice(get_args(MaskMode)),
    default="fixed",
    help="`fresh` draws new ones for each frame.",
)
@click.option("--threads", type=click.IntRange(1), help="The CPU's threads for the network.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@recording_options
def command(
    open_file: Callable[..., "Recording"],
    bundle: Path | None,
    backend: Any,
    example: Path | None,
    count: int,
    seconds: float,
    as_json: bool,
    **settings: Any,
) -> None:
    """Time a bundle on this machine: each stage, the textbook ways of running it, and socket to socket."""
    from ...benchmarks.bench import stages
    from ...benchmarks.bench.stream import round_trips
    from ...edge.reconstructor import Reconstructor

    with Reconstructor(bundle, backend=backend, **settings) as reconstructor:
        loaded, used = reconstructor.bundle, reconstructor.backend
        if example:
            with open_file(example, all_angles=False) as recording:
                frames = [recorded.frame for recorded in islice(recording, stages.DISTINCT_FRAMES)]
        else:
            frames = stages.frames_like_known(loaded)
        click.echo("Timing the stages, then the peers, then the daemon.", err=True)
        timings = stages.time_stages(reconstructor, frames, count)
        fresh = settings["masks"] == "fresh"
        network_ms = stages.time_network(reconstructor, frames, settings["threads"], fresh, seconds)
    config = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value)
    times_s, memory_mb = round_trips(
        frames, count, ["--bundle", str(loaded.path), "--backend", used.name], config
    )
    report = stages.Report(
        bundle=loaded.name,
        backend=used.name,
        precision=used.precision,
        masks=settings["masks"],
        passes=loaded.manifest.passes,
        frame_shape=frames[0].samples.shape,
        frames=count,
        stages=timings | {"socket to socket": stages.Timing.of(times_s)},
        network_ms=network_ms,
        speed_up={name: each / network_ms["ours"] for name, each in network_ms.items()},
        daemon_memory_mb=memory_mb,
    )
    click.echo(json.dumps(asdict(report), indent=1) if as_json else "\n".join(report.lines()))
