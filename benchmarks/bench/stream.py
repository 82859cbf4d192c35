"""Times the real daemon over loopback: from an RF message leaving to its result arriving."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from ...edge.acquisition import Frame
from ...edge.errors import CheckFailed
from ...edge.result import Result
from ...streaming import FramePublisher, ResultSubscriber
from ...streaming.daemon.children import free_endpoints, require_running, sonoedge_process

_POLL_S = 0.2
_ANSWER_S = 120


def require_usable(result: Result) -> None:
    """A rejected frame skips the network, and would flatter every figure."""
    if result.verdict == "rejected":
        raise CheckFailed(f"frame {result.frame_id} was rejected: {result.reasons[0].text}")


def round_trips(
    frames: Sequence[Frame], count: int, flags: Sequence[str], config: str
) -> tuple[list[float], float]:
    """Seconds for each frame, sent when the one before is answered, and the daemon's memory in MB."""
    frames_at, results_at = free_endpoints()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "bench.toml")).write_text(config)
        serve = ("serve", "--config", str(path), "--frames", frames_at, "--results", results_at, *flags)
        with (
            sonoedge_process(*serve) as daemon,
            FramePublisher(frames_at) as scanner,
            ResultSubscriber(results_at) as display,
        ):
            while not (display.next_status(_POLL_S) and scanner.wait_for_subscriber(_POLL_S)):
                require_running(daemon)
            times_s = []
            for index in range(len(frames) + count):
                start_s = time.perf_counter()
                scanner.send(replace(frames[index % len(frames)], frame_id=index))
                if (message := display.receive(_ANSWER_S)) is None:
                    raise CheckFailed(f"the daemon did not answer frame {index} within {_ANSWER_S} s.")
                times_s.append(time.perf_counter() - start_s)
                require_usable(message.result)
            return times_s[len(frames) :], psutil.Process(daemon.pid).memory_info().rss / 1e6
