"""The validation report: one HTML page that needs nothing beside it."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from ..edge.acquisition import RecordedFrame
from ..edge.bundle import Bundle
from ..edge.display.pictures import side_by_side
from ..edge.result import Result
from ..edge.result_file import ResultFile, read_results
from . import charts
from .validation import Validation

_WORST_FRAMES = 3


class _Shown(NamedTuple):
    title: str
    result: Result
    mae: float | None
    png: bytes


def write_report(
    results: Path,
    out: Path,
    bundle: Bundle,
    references: Iterable[RecordedFrame] | None = None,
    unusable: Sequence[tuple[str, int, str]] = (),
) -> None:
    """`references` are the frames that the results were made from, in the same order.

    `unusable` has the code, the count and a text for each reason why angles gave no reference.
    """
    with read_results(results) as rows:
        verdicts, mwur, latency_ms = (rows.column(name) for name in ("verdict", "mwur", "latency_ms"))
        validation = None
        if references is not None:
            pairs = zip((row.result for row in rows), references, strict=True)
            validation = Validation(pairs, bundle)
            validation = validation if np.isfinite(validation.mae).any() else None
        reasons: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for row in rows:
            for reason in row.result.reasons:
                reasons[reason.code] += 1
                examples.setdefault(reason.code, reason.text)
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        environment.filters["data_url"] = lambda png: (
            "data:image/png;base64," + base64.b64encode(png).decode()
        )
        page = environment.from_string(
            Path(__file__).with_name("report.html").read_text(encoding="utf-8")
        ).render(
            about=rows.about,
            frames=len(rows),
            bundles=dict.fromkeys(rows.column("bundle")),
            backends=dict.fromkeys(rows.column("backend")),
            calibration=bundle.calibration,
            verdicts=Counter(verdicts),
            median_mwur=np.nanmedian(mwur) if np.isfinite(mwur).any() else None,
            latency_ms=np.nanquantile(latency_ms, (0.5, 0.99)).tolist()
            if np.isfinite(latency_ms).any()
            else None,
            reasons=[(code, count, examples[code]) for code, count in reasons.most_common()],
            over_time=charts.over_time(mwur, verdicts, latency_ms),
            shown=list(
                _typical_and_worst(rows, validation.mae if validation else mwur, validation is not None)
            ),
            validation=validation,
            unusable=unusable,
            against_error=charts.against_error(validation, verdicts) if validation else {},
        )
    out.write_text(page, encoding="utf-8")


def _typical_and_worst(rows: ResultFile, badness: np.ndarray, is_mae: bool) -> Iterator[_Shown]:
    ranked = np.argsort(badness)[: np.isfinite(badness).sum()].tolist()
    measure = "MAE" if is_mae else "MWUR"
    titles = {index: f"Typical frame: median {measure}" for index in ranked[(len(ranked) - 1) // 2 :][:1]}
    for place, index in enumerate(ranked[::-1][:_WORST_FRAMES], 1):
        titles.setdefault(index, f"Worst frame by {measure}" + (f", no. {place}" if place > 1 else ""))
    for index, title in titles.items():
        result = rows[index].result
        side_by_side(result).save(content := io.BytesIO(), format="png")
        yield _Shown(title, result, float(badness[index]) if is_mae else None, content.getvalue())
