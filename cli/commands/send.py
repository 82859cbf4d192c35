import dataclasses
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
@key_options
@recording_options
def command(
    file: Path,
    to: str,
    fps: float,
    loop: bool,
    wait_s: float,
    keys: "CurveKeys | None",
    open_file: Callable[..., "Recording"],
) -> None:
    """Play a recording as a scanner would."""
    from ...edge.progress import Progress
    from ...streaming import FramePublisher

    with (
        open_file(file, all_angles=False) as recording,
        FramePublisher(to, keys=keys, lossless=True) as publisher,
    ):
        due_s, sent = 0.0, 0
        for frame in Progress(
            _frames(recording, loop), total=None if loop else len(recording), unit="frame", disable=None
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
            publisher.send(dataclasses.replace(frame, timestamp_ns=frame.timestamp_ns or time.time_ns()))
            sent += 1
    click.echo(f"sent {sent} frames to {to}")


def _frames(recording: "Recording", loop: bool) -> Iterator["Frame"]:
    """On later rounds the ids go on rising, as a scanner's do."""
    frame = None
    for recorded in recording:
        yield (frame := recorded.frame)
    while loop and frame:
        for recorded in recording:
            yield (frame := dataclasses.replace(recorded.frame, frame_id=frame.frame_id + 1))
