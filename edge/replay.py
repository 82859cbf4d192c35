"""Runs a recording through the reconstructor that the daemon uses."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .acquisition import RecordedFrame
from .errors import InputError
from .outputs import free_name, put_in_place
from .reconstructor import Reconstructor
from .recording import with_previous
from .result import Result
from .result_file import ResultWriter

_FLUSH_EVERY_S = 0.5


@dataclass
class Summary:
    verdicts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    first_texts: dict[str, str] = field(default_factory=dict)
    mwurs: list[float] = field(default_factory=list)
    latencies_ms: list[float] = field(default_factory=list)
    has_references: bool = False

    def __len__(self) -> int:
        return len(self.latencies_ms)

    def add(self, recorded: RecordedFrame, result: Result, latency_ms: float) -> None:
        self.verdicts[result.verdict] += 1
        for reason in result.reasons:
            self.reasons[reason.code] += 1
            self.first_texts.setdefault(reason.code, reason.text)
        if result.mwur is not None:
            self.mwurs.append(result.mwur)
        self.latencies_ms.append(latency_ms)
        self.has_references |= (
            recorded.target is not None or recorded.target_mask is not None or bool(recorded.angles)
        )

    def __str__(self) -> str:
        lines = [
            f"frames    {len(self)}: {', '.join(f'{n} {verdict}' for verdict, n in self.verdicts.items())}"
        ]
        lines += [
            f"          {n} x {code}: {self.first_texts[code]}" for code, n in self.reasons.most_common()
        ]
        if self.mwurs:
            lowest, median, highest = np.percentile(self.mwurs, (0, 50, 100))
            lines.append(f"MWUR      median {median:.4g}, from {lowest:.4g} to {highest:.4g}")
        lines.append(
            f"latency   median {np.median(self.latencies_ms):.1f} ms, longest {max(self.latencies_ms):.1f} ms"
        )
        return "\n".join(lines)


@contextmanager
def saving(path: Path, about: Mapping[str, str], image_shape: tuple[int, ...]) -> Iterator[ResultWriter]:
    """A writer for `path`. An old file there stays until the block has ended well.

    If it does not, the exception gets a note that says where the finished frames are.
    """
    working = free_name(path, "unfinished") if path.exists() else path
    writer = ResultWriter(working, about=about, image_shape=image_shape)
    try:
        try:
            with writer:
                if working != path:
                    with suppress(OSError):  # not every disk has modes
                        shutil.copymode(path, working)
                yield writer
            if working != path:
                put_in_place(working, path)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None
    except BaseException as error:
        if not len(writer):
            working.unlink(missing_ok=True)
        elif working.exists():
            error.add_note(f"{working} holds the {len(writer)} finished frames.")
            if working != path:
                error.add_note(f"{path} is unchanged.")
        raise


def replay(
    frames: Iterable[RecordedFrame], reconstructor: Reconstructor, writer: ResultWriter | None
) -> Summary:
    summary, flushed_s = Summary(), -np.inf
    for recorded, previous in with_previous(frames):
        started_s = time.perf_counter()
        result = reconstructor.reconstruct(recorded.frame, previous)
        finished_s = time.perf_counter()
        latency_ms = 1e3 * (finished_s - started_s)
        summary.add(recorded, result, latency_ms)
        if writer is not None:
            writer.write(result, latency_ms)
            if finished_s - flushed_s > _FLUSH_EVERY_S:
                writer.flush()
                flushed_s = finished_s
    return summary
