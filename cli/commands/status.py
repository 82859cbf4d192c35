from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from ...edge.errors import CheckFailed
from ..stream_options import subscriber_options

if TYPE_CHECKING:
    from ...streaming import ResultSubscriber, Status


@click.command("status")
@subscriber_options
@click.option("--json", "as_json", is_flag=True, help="Print the status message itself.")
@click.option(
    "--timeout-s", type=click.FloatRange(0, 3600), default=3.0, help="How long to wait for an answer."
)
@click.option(
    "--max-idle-s", type=click.FloatRange(0), help="Also fail if the last result is older than this."
)
def command(
    subscribe: Callable[[int], "ResultSubscriber"], as_json: bool, timeout_s: float, max_idle_s: float | None
) -> None:
    """Ask the daemon how it is. Exits 1 if it does not answer, or reports a problem."""
    with subscribe(0) as subscriber:
        status = subscriber.next_status(timeout_s)
    if status is None:
        raise CheckFailed(
            f"no status from {subscriber.endpoint} in {timeout_s:g} s. "
            "The daemon is not running, is still starting, or does not allow these keys."
        )
    click.echo(status.model_dump_json(indent=2) if as_json else "\n".join(_describe(status)))
    if status.problems:
        raise CheckFailed(" ".join(status.problems))
    if max_idle_s is not None and (status.last_result_age_s is None or status.last_result_age_s > max_idle_s):
        raise CheckFailed(f"no result in the last {max_idle_s:g} s. Is the scanner sending?")


def _describe(status: "Status") -> Iterator[str]:
    age_s = status.last_result_age_s
    yield f"serving    {status.bundle} on {status.backend}, for {timedelta(seconds=round(status.uptime_s))}"
    yield (
        f"scanner    {'connected' if status.scanner_connected else 'not connected'}; "
        + (
            "no result yet"
            if age_s is None
            else f"{status.frames_per_s:.1f} results/s, the last {age_s:.1f} s ago"
        )
    )
    yield (
        f"frames     {status.received} received = {status.results} results + {status.dropped} dropped + "
        f"{status.malformed} malformed; {status.missed} missed"
    )
    yield "verdicts   " + ", ".join(f"{count} {verdict}" for verdict, count in status.verdicts.items())
    for stage, latency in status.stage_latency_ms.items():
        yield f"latency    {stage:12} p50 {latency.p50:.2f} ms, p99 {latency.p99:.2f} ms"
    for score, drift in status.drift.items():
        note = "  DRIFTING" if drift.drifting else ""
        yield f"drift      {score:12} {drift.baseline:.4g} at first, {drift.recent:.4g} now{note}"
    if (audits := status.audits).done or audits.skipped:
        yield f"audits     {audits.done} done, {audits.skipped} skipped"
    if audit := audits.latest:
        yield f"audited    {audit.source!r}, {audit.scenes} scenes so far, the last {audit.age_s:.1f} s ago"
        if audit.error is not None:
            bound = "no bound" if audit.error_bound is None else f"bound {audit.error_bound:.4f}"
            yield f"error      {audit.error:.4f} measured; {bound}; plain DAS {audit.das_error:.4f}"
        yield from (f"no error   {reason.text}" for reason in audit.reasons)
    if recording := status.recording:
        yield f"recording  {recording.recorded} frames saved, {recording.lost} lost, in {recording.folder}"
    if status.gpu_temperature_c is not None:
        yield f"GPU        {status.gpu_temperature_c:.0f} C"
    if status.last_malformed:
        yield f"malformed  {status.last_malformed}"
