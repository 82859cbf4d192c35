"""The report's charts. They hold numbers and our own labels only, never a user's text."""

import io
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .validation import Validation

# Marker as well as colour, for readers who cannot tell the colours apart.
_VERDICT_STYLES = {"trusted": ("#15803d", "o"), "uncertain": ("#c2710c", "^"), "rejected": ("#c62828", "x")}
_INK, _MUTED = "#1d4ed8", "#667085"


def _png(
    size_inches: tuple[float, float], x_label: str, y_label: str, draw: Callable[[Axes], object]
) -> bytes:
    figure = Figure(size_inches, layout="constrained")
    axes = figure.subplots()
    draw(axes)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return content.getvalue()


def _by_verdict(axes: Axes, x: np.ndarray, y: np.ndarray, verdicts: np.ndarray) -> None:
    for verdict, (colour, marker) in _VERDICT_STYLES.items():
        if (chosen := (verdicts == verdict) & np.isfinite(y)).any():
            axes.plot(
                x[chosen],
                y[chosen],
                marker,
                color=colour,
                label=verdict,
                ms=5 if len(x) < 200 else 2.5,
                alpha=0.7,
            )


def over_time(mwur: np.ndarray, verdicts: np.ndarray, latency_ms: np.ndarray) -> Mapping[str, bytes]:
    rows = np.arange(len(mwur))

    def scores(axes: Axes) -> None:
        _by_verdict(axes, rows, np.nan_to_num(mwur), verdicts)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)

    def latency(axes: Axes) -> None:
        axes.plot(rows, latency_ms, ".", color=_INK, ms=5 if len(rows) < 200 else 2)
        axes.set_ylim(0, 1.1 * np.nan_to_num(latency_ms).max() or 1)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)

    return {
        "MWUR and verdict of each frame. Rejected frames have no MWUR, and are drawn at 0.": _png(
            (9, 2.6), "frame", "MWUR", scores
        ),
        "Time from samples to result.": _png((9, 1.9), "frame", "latency, ms", latency),
    }


def against_error(validation: Validation, verdicts: np.ndarray) -> Mapping[str, bytes]:
    mae, mwur, bound = validation.mae, validation.columns["mwur"], validation.columns["error_bound"]

    def scores(axes: Axes) -> None:
        _by_verdict(axes, mwur, mae, verdicts)

    def coverage(axes: Axes) -> None:
        _by_verdict(axes, bound, np.where(np.isfinite(bound), mae, np.nan), verdicts)
        axes.axline((np.nanmin(bound),) * 2, slope=1, color=_MUTED, lw=1)
        tolerances = validation.columns["tolerance"]
        for tolerance in np.unique(tolerances[np.isfinite(tolerances)]):
            axes.axvline(tolerance, color=_MUTED, ls=":", label="tolerance")

    def risk(axes: Axes) -> None:
        known = np.isfinite(mae)
        kept = np.arange(1, known.sum() + 1)
        for label, rank, colour in (
            ("by MWUR", mwur, _INK),
            ("best possible", mae, _MUTED),
        ):
            axes.plot(
                100 * kept / len(kept),
                np.cumsum(mae[known][np.argsort(rank[known])]) / kept,
                label=label,
                color=colour,
            )

    size = (4.2, 3.6)
    charts = {"Score against error.": _png(size, "MWUR", "MAE", scores)}
    if np.isfinite(bound + mae).any():
        charts["Coverage: 95% of frames should lie under the line."] = _png(
            size, "error bound", "MAE", coverage
        )
    charts["Risk and coverage: the error left when only the surest frames are kept."] = _png(
        size, "frames kept, %", "mean MAE", risk
    )
    return charts
