"""The figures of docs/calibration.md, through a real daemon and real sockets.

python benchmarks/audits.py trust FOLDER     what benchmarks/moving_probe.py wrote
python benchmarks/audits.py latency          on a quiet machine
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click
import moving_probe
import numpy as np
from scipy.optimize import brentq

from sonoedge.edge import Frame, Result
from sonoedge.edge.audits.audit import Audit
from sonoedge.simulation.scanner import AUDIT_ANGLES_RAD
from sonoedge.simulation.scenes import THESIS_ACQUISITION, THESIS_SHAPE, cyst_scene
from sonoedge.streaming import FramePublisher, ResultSubscriber
from sonoedge.streaming.daemon.children import free_endpoints
from sonoedge.training.studies.report import table

PATIENCE_S = 300
SETTLED_SCENES, TRIALS, MOST_AUDITS = 60, 20, 12
# The daemon, with a fault to inject: its image comes out brighter by a millionth of the frame's timestamp.
SERVE = """
from dataclasses import replace
from sonoedge.cli.main import main
from sonoedge.edge.reconstructor import Reconstructor
honest = Reconstructor.reconstruct
def reconstruct(self, frame, *others):
    result = honest(self, frame, *others)
    return replace(result, image=result.image + frame.timestamp_ns / 1e6) if frame.timestamp_ns else result
Reconstructor.reconstruct = reconstruct
main()
"""


def restated(name: str, change: Callable[[float], float]) -> Callable[[Frame], Frame]:
    def restate(frame: Frame) -> Frame:
        settings = frame.acquisition.model_copy(update={name: change(getattr(frame.acquisition, name))})
        return replace(frame, acquisition=settings)

    return restate


MISSTATEMENTS = {
    "pitch 5% high": restated("pitch_m", lambda true: 1.05 * true),
    "pitch 5% low": restated("pitch_m", lambda true: 0.95 * true),
    "sampling rate 5% high": restated("sampling_frequency_hz", lambda true: 1.05 * true),
    "sampling rate 5% low": restated("sampling_frequency_hz", lambda true: 0.95 * true),
    "start 20 periods late": restated("start_time_s", lambda true: true + 20 / moving_probe.CENTER_HZ),
    "start 20 periods early": restated("start_time_s", lambda true: true - 20 / moving_probe.CENTER_HZ),
    "mirrored array": lambda frame: replace(frame, samples=frame.samples[:, ::-1]),
}


@contextmanager
def daemon() -> Iterator[tuple[FramePublisher, ResultSubscriber]]:
    frames_at, results_at = free_endpoints()
    with tempfile.TemporaryDirectory() as state:
        flags = ("--frames", frames_at, "--results", results_at, "--state", state)
        with (
            subprocess.Popen([sys.executable, "-c", SERVE, "serve", *flags]) as process,
            FramePublisher(frames_at) as scanner,
            ResultSubscriber(results_at, backlog=10_000) as display,
        ):
            try:
                assert display.next_status(PATIENCE_S) and scanner.wait_for_subscriber(PATIENCE_S)
                yield scanner, display
            finally:
                process.terminate()


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=Path)
def trust(folder: Path) -> None:
    scenes = moving_probe.load(folder)
    with daemon() as (scanner, display):

        def audit(angles: Sequence[Frame], **changes: object) -> tuple[Result, Audit]:
            scanner.send([replace(frame, **changes) for frame in angles])
            return display.receive(PATIENCE_S).result, display.receive_audit(PATIENCE_S)

        def audits_until_out_of_focus(fault: Callable[[Frame], Frame], first: int, source: str) -> int:
            for count, angles in enumerate(scenes[first : first + MOST_AUDITS]):
                result, _ = audit(list(map(fault, angles)), source=source)
                if "out_of_focus" in [reason.code for reason in result.reasons]:
                    return count
            return MOST_AUDITS

        def audits_until_trust_ends(first: int) -> int:
            """Counted to the first audit that finds the bound broken, whatever the tolerance says before."""
            for angles in scenes[first - SETTLED_SCENES : first]:
                audit(angles, source=f"worse from {first}")
            for count, index in enumerate(range(first, first + MOST_AUDITS)):
                result, found = rows[index]
                added = 0.0
                if found.error:
                    missed = result.image - found.reference
                    added = brentq(
                        lambda x, e, goal: np.abs(e + x).mean() - goal, 0, 1, (missed, 2 * found.error)
                    )
                result, _ = audit(
                    scenes[index], source=f"worse from {first}", timestamp_ns=round(1e6 * added)
                )
                if "bound_broken" in [reason.code for reason in result.reasons]:
                    return count
            return MOST_AUDITS

        rows = [audit(angles) for angles in scenes]
        lines = list(_healthy(rows))
        starts = np.linspace(0, len(scenes) - MOST_AUDITS, TRIALS).astype(int)
        for name, fault in MISSTATEMENTS.items():
            counts = [audits_until_out_of_focus(fault, first, f"{name} from {first}") for first in starts]
            lines.append(
                [
                    f"{name}: audits until out_of_focus, in {TRIALS} trials",
                    str(sorted(Counter(counts).items())),
                ]
            )
        counts = [
            audits_until_trust_ends(first)
            for first in (len(scenes) // 5, 2 * len(scenes) // 5, 4 * len(scenes) // 5)
        ]
        lines.append(["error doubled: audits until trust ends", str(counts)])
    print(table(("figure", "measured"), lines))


def _healthy(rows: Sequence[tuple[Result, Audit]]) -> Iterator[list[str]]:
    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)}, {np.mean(flags):.1%}"

    half = len(rows) // 2
    parts = {
        "all": rows[SETTLED_SCENES:],
        "first half": rows[SETTLED_SCENES:half],
        "second half": rows[half:],
    }
    for name, part in parts.items():
        yield [
            f"trusted after {SETTLED_SCENES} scenes, {name}",
            share([r.verdict == "trusted" for r, _ in part]),
        ]
    bounded = [found for _, found in rows if found.error and found.error_bound]
    yield ["within their bound", share([found.error <= found.error_bound for found in bounded])]
    yield ["audits called out_of_focus", share([found.error is None for _, found in rows])]
    yield ["first trusted frame", str([result.verdict for result, _ in rows].index("trusted") + 1)]
    means = np.mean([(found.error, found.error_bound, found.das_error) for found in bounded], axis=0)
    yield ["mean error, bound, and error of DAS", ", ".join(f"{mean:.4f}" for mean in means)]
    reasons = Counter(result.reasons[0].code for result, _ in rows[SETTLED_SCENES:] if result.reasons)
    yield ["why not trusted", str(dict(reasons))]


@main.command()
@click.option("--seconds", default=10, help="Of each block. Blocks with and without audits take turns.")
@click.option("--rounds", default=4)
def latency(seconds: int, rounds: int) -> None:
    rngs = [np.random.default_rng(seed) for seed in range(7)]
    scenes = [
        cyst_scene(rng, THESIS_ACQUISITION, THESIS_SHAPE).record_angles(rng, AUDIT_ANGLES_RAD) for rng in rngs
    ]
    with daemon() as (scanner, display):

        def round_trip_ms(index: int, is_audit: bool) -> float:
            angles, started_s = scenes[index % len(scenes)], time.perf_counter()
            scanner.send(angles if is_audit else angles[2])
            assert display.receive(PATIENCE_S)
            return 1e3 * (time.perf_counter() - started_s)

        round_trip_ms(0, True)
        assert display.receive_audit(PATIENCE_S)
        frames_per_s = round(500 / np.median([round_trip_ms(index, False) for index in range(50)]))
        times_ms: dict[bool, list[float]] = {False: [], True: []}
        for with_audits in rounds * [False, True]:
            started_s = time.perf_counter()
            for index in range(seconds * frames_per_s):
                time.sleep(max(started_s + index / frames_per_s - time.perf_counter(), 0))
                times_ms[with_audits].append(round_trip_ms(index, with_audits and index % frames_per_s == 0))
        audits = display.next_status(PATIENCE_S).audits
    print(f"{frames_per_s} frames/s, which is half load; {audits.done} audits done, {audits.skipped} skipped")
    rows = [
        ["one a second" if with_audits else "none", *(f"{ms:.1f}" for ms in np.percentile(times, (50, 99)))]
        for with_audits, times in times_ms.items()
    ]
    print(table(("audits", "p50, ms", "p99, ms"), rows))


if __name__ == "__main__":
    main()
