"""Runs a recording through the reconstructor that the daemon uses."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from .acquisition import RecordedFrame
from .audits.ledger import Ledger
from .audits.references import Reference, judged_compound
from .audits.standing import OUT_OF_FOCUS
from .bundle import Bundle
from .errors import InputError
from .outputs import free_name, put_in_place
from .reconstructor import Reconstructor
from .recording import with_previous
from .result import Reason, Result
from .result_file import ResultWriter
from .verdict import NOT_CALIBRATED, judged, rf_faults_of

_FLUSH_EVERY_S = 0.5


@dataclass
class Summary:
    verdicts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    texts: dict[str, str] = field(default_factory=dict)
    mwurs: list[float] = field(default_factory=list)
    latencies_ms: list[float] = field(default_factory=list)
    errors: list[tuple[float, float]] = field(default_factory=list)
    """Of the network and of DAS, for each frame with a reference."""
    unusable: Counter[str] = field(default_factory=Counter)
    """Why angles gave no reference."""

    def __len__(self) -> int:
        return len(self.latencies_ms)

    def add(self, result: Result, latency_ms: float, unusable: Sequence[Reason]) -> None:
        self.verdicts[result.verdict] += 1
        for reason in result.reasons:
            self.reasons[reason.code] += 1
            # The text of this one counts the scenes, so the latest says the most.
            if reason.code == NOT_CALIBRATED or reason.code not in self.texts:
                self.texts[reason.code] = reason.text
        if result.mwur is not None:
            self.mwurs.append(result.mwur)
        self.latencies_ms.append(latency_ms)
        if result.error is not None and result.das_error is not None:
            self.errors.append((result.error, result.das_error))
        for reason in unusable:
            self.unusable[reason.code] += 1
            self.texts.setdefault(reason.code, reason.text)

    def __str__(self) -> str:
        lines = [
            f"frames    {len(self)}: {', '.join(f'{n} {verdict}' for verdict, n in self.verdicts.items())}"
        ]
        lines += [f"          {n} x {code}: {self.texts[code]}" for code, n in self.reasons.most_common()]
        if self.errors:
            network, das = np.mean(self.errors, axis=0)
            lines.append(
                f"error     {network:.4f} MAE, and {das:.4f} for plain DAS, over {len(self.errors)} references"
            )
        lines += [
            f"no reference for {n}, {code}: {self.texts[code]}" for code, n in self.unusable.most_common()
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
    """Frames that the daemon recorded are judged as they were live. Others earn and lose trust by their audits."""
    bundle, summary, flushed_s = reconstructor.bundle, Summary(), -np.inf
    ledger = Ledger(bundle)
    for recorded, previous in with_previous(frames):
        frame = recorded.frame
        live = recorded.standing if recorded.standing and recorded.standing.bundle == bundle.name else None
        started_s = time.perf_counter()
        result = reconstructor.reconstruct(
            frame, previous, live or ledger.standing(frame, frame.timestamp_ns / 1e9)
        )
        finished_s = time.perf_counter()
        latency_ms = 1e3 * (finished_s - started_s)
        result, unusable = _measured(recorded, result, bundle, None if live else ledger)
        summary.add(result, latency_ms, unusable)
        if writer is not None:
            writer.write(result, latency_ms)
            if finished_s - flushed_s > _FLUSH_EVERY_S:
                writer.flush()
                flushed_s = finished_s
    return summary


def _measured(
    recorded: RecordedFrame, result: Result, bundle: Bundle, ledger: Ledger | None
) -> tuple[Result, Sequence[Reason]]:
    """The result with its reference and errors, or the reasons why its angles give none."""
    if result.z_m is None:
        return result, ()
    frame, manifest, reference = recorded.frame, bundle.manifest, Reference()
    if recorded.angles:
        reference = judged_compound(recorded.angles, manifest.front_end, manifest.lighting, result.z_m)
        if ledger:
            ledger.add(frame, result, reference, now_s := frame.timestamp_ns / 1e9)
            # Nothing waits for this result, so the finding need not wait for the next frame.
            if any(reason.code == OUT_OF_FOCUS for reason in reference.reasons):
                result = judged(
                    result, frame, rf_faults_of(result), bundle.calibration, ledger.standing(frame, now_s)
                )
    if recorded.target is not None and recorded.target.shape == manifest.front_end.image_shape:
        reference = Reference(recorded.target)
    errors = {"error": reference.error_of(result.image), "das_error": reference.error_of(result.das)}
    return replace(result, reference=reference.image, **errors), reference.reasons
