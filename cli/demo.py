"""A simulated scanner and the daemon as two processes, watched from a third."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from ..edge.acquisition import RecordedFrame
from ..edge.display.pictures import side_by_side
from ..edge.outputs import check_outputs, whole
from ..edge.progress import Progress
from ..edge.recording import RecordingWriter
from ..simulation.scanner import simulated_audits, simulated_clip
from ..streaming import FramePublisher, ResultSubscriber
from ..streaming.daemon.children import free_endpoints, require_running, sonoedge_process
from ..streaming.wire.codec import ResultMessage

_POLL_S = 0.2
_MOST_AUDITS = 45


def run_demo(frames: int, fps: float, out: Path, bundle: Path, backend: str, view: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    scan, picture = out / "demo-scan.h5", out / "demo.png"
    check_outputs([scan, picture], overwrite=True, inputs=[bundle])
    daemon_flags = ("--bundle", str(bundle), "--backend", backend)
    frames_at, results_at = free_endpoints()
    with ExitStack() as stack:
        state = stack.enter_context(TemporaryDirectory(prefix="sonoedge-"))
        daemon = stack.enter_context(
            sonoedge_process(
                "serve", "--frames", frames_at, "--results", results_at, "--state", state, *daemon_flags
            )
        )
        with whole(scan) as partial, RecordingWriter(partial) as writer:
            for frame in Progress(
                simulated_clip(frames), "simulating", frames, unit="frame", leave=False, disable=None
            ):
                writer.write(RecordedFrame(frame))
        subscriber = stack.enter_context(ResultSubscriber(results_at))
        while subscriber.next_status(_POLL_S) is None:
            require_running(daemon)
        play = ("send", str(scan.resolve()), "--to", frames_at, "--fps", str(fps))
        viewer = (
            stack.enter_context(sonoedge_process("view", "--results", results_at, "--port", "0"))
            if view
            else None
        )
        with sonoedge_process(*play, quiet=True) as scanner:
            last = _summarise(_results(subscriber, frames, daemon, scanner), frames, fps)
        with whole(picture) as partial:
            side_by_side(last.result).save(partial)
        click.echo(f"picture    {picture}\nrecording  {scan}")
        with FramePublisher(frames_at) as new_scanner:
            _earn_trust(new_scanner, subscriber, daemon)
        if viewer:
            require_running(viewer)
            click.echo("Playing on for the viewer. Press Ctrl-C to stop.")
            stack.enter_context(sonoedge_process(*play, "--loop", quiet=True))
            viewer.wait()


def _earn_trust(
    scanner: FramePublisher, subscriber: ResultSubscriber, daemon: "subprocess.Popen[bytes]"
) -> None:
    """A scanner that no calibration covers sends audits of a moving probe, until a frame is trusted."""

    def wait_for[Answer](ask: Callable[[float], Answer | None]) -> Answer:
        while not (answer := ask(_POLL_S)):
            require_running(daemon)
        return answer

    click.echo("\nA new scanner, which no calibration covers, sends audits:")
    wait_for(scanner.wait_for_subscriber)
    for number, angles in enumerate(islice(simulated_audits("new-scanner"), _MOST_AUDITS), 1):
        scanner.send(angles)
        result = wait_for(subscriber.receive).result
        if result.verdict == "rejected":
            click.echo(f"rejected   {result.reasons[0].text}")
            return
        audit = wait_for(subscriber.receive_audit)
        if result.verdict == "trusted":
            click.echo(
                f"audit {number:<4} trusted: the bound is {result.error_bound:.4f}, the measured error "
                f"{audit.error:.4f}, and that of plain DAS {audit.das_error:.4f}"
            )
            return
        if number % 10 == 3 or number == _MOST_AUDITS:
            click.echo(f"audit {number:<4} uncertain: {result.reasons[0].text}")


def _results(
    subscriber: ResultSubscriber,
    frames: int,
    daemon: "subprocess.Popen[bytes]",
    scanner: "subprocess.Popen[bytes]",
) -> Iterator[ResultMessage]:
    """The newest frame always wins, so the last one is never dropped."""
    while True:
        if (message := subscriber.receive(_POLL_S)) is None:
            require_running(daemon)
            require_running(scanner, unless_done=True)
            continue
        yield message
        if message.result.frame_id == frames - 1:
            return


def _summarise(messages: Iterator[ResultMessage], frames: int, fps: float) -> ResultMessage:
    rows, verdicts, reasons, last = [], Counter[str](), Counter[str](), None
    for last in Progress(messages, "streaming", frames, unit="frame", leave=False, disable=None):
        result = last.result
        rows.append((time.monotonic(), last.latency_ms, result.mwur, result.error_bound))
        verdicts[result.verdict] += 1
        reasons.update(reason.text for reason in result.reasons)
    assert last is not None
    arrival_s, latency_ms, mwur, bound = np.array(rows, float).T
    click.echo(f"backend    {last.result.backend}, with {last.result.bundle}")
    click.echo(f"frames     {len(rows)} of {frames} reconstructed, {last.dropped} dropped")
    if len(rows) > 1:
        click.echo(f"rate       {(len(rows) - 1) / np.ptp(arrival_s):.1f} frames/s, of {fps:g} offered")
    click.echo(f"latency    {np.median(latency_ms):.1f} ms median, {latency_ms.max():.1f} ms at worst")
    for label, values in (("MWUR      ", mwur), ("MAE bound ", bound)):
        if np.isfinite(values).any():
            click.echo(
                f"{label} {np.nanmedian(values):.4f} median, {np.nanmin(values):.4f} to {np.nanmax(values):.4f}"
            )
    click.echo(f"verdicts   {', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())}")
    for text, _ in reasons.most_common(1):
        click.echo(f"reason     {text}")
    return last
