import dataclasses
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...edge.choices import DEFAULT_FRAMES
from ...edge.errors import CheckFailed
from ..options import recording_options
from ..stream_options import key_options

if TYPE_CHECKING:
    from ...edge.acquisition import Frame
    from ...edge.readers import Recording
    from ...streaming import CurveKeys


@click.command("send")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--to", default=DEFAULT_FRAMES, metavar="ENDPOINT", help="Where to publish the frames.")
@click.option(
    "--fps", type=click.FloatRange(0.001), default=10.0, help="Frames per second; inf for no pauses."
)
@click.option("--loop", is_flag=True, help="Start again at the end, until interrupted.")
@click.option("--wait-s", type=click.FloatRange(0), default=60.0, help="How long to wait for the daemon.")
@click.option(
    "--audit-every",
    type=click.IntRange(0),
    default=1,
    metavar="N",
    help="Send all angles of every Nth frame that has several; 0 for none.",
)
@key_options
@recording_options
def command(
    file: Path,
    to: str,
    fps: float,
    loop: bool,
    wait_s: float,
    audit_every: int,
    keys: "CurveKeys | None",
    open_file: Callable[..., "Recording"],
) -> None:
    """Play a recording as a scanner would."""
    from ...edge.progress import Progress
    from ...streaming import FramePublisher

    with (
        open_file(file, all_angles=audit_every > 0) as recording,
        FramePublisher(to, keys=keys, lossless=True) as publisher,
    ):
        due_s, sent = 0.0, 0
        for angles in Progress(
            _frames(recording, loop, audit_every),
            total=None if loop else len(recording),
            unit="frame",
            disable=None,
        ):
            time.sleep(max(0, due_s - time.monotonic()))
            if not publisher.wait_for_subscriber(0):
                Progress.write(f"waiting for `sonoedge serve` to connect to {to}", file=sys.stderr)
                if not publisher.wait_for_subscriber(wait_s):
                    raise CheckFailed(
                        f"no daemon came to {to} in {wait_s:g} s. Start: sonoedge serve --frames {to}"
                    )
            # After a delay the pace starts anew: catching up would be a burst, which the daemon drops.
            now_s = time.monotonic()
            due_s = (due_s if now_s - due_s < 0.25 / fps else now_s) + 1 / fps
            timestamp_ns = angles[0].timestamp_ns or time.time_ns()
            publisher.send([dataclasses.replace(frame, timestamp_ns=timestamp_ns) for frame in angles])
            sent += 1
    click.echo(f"sent {sent} frames to {to}")


def _frames(recording: "Recording", loop: bool, audit_every: int) -> Iterator[list["Frame"]]:
    """The angles of each message. On later rounds the ids go on rising, as a scanner's do."""
    from ...streaming.wire.codec import angles_that_fit

    frame_id, with_angles = 0, 0
    for round_ in itertools.count() if loop else [0]:
        for recorded in recording:
            frame_id = frame_id + 1 if round_ else recorded.frame.frame_id
            angles = [recorded.frame]
            if recorded.angles:
                if with_angles % audit_every == 0:
                    angles = angles_that_fit(recorded.angles)
                with_angles += 1
            yield [dataclasses.replace(frame, frame_id=frame_id) for frame in angles]
