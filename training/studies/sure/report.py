"""The tables and plots of the SURE study."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.stats
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from ..report import Report, new_figure
from .trials import BLOCK, ESTIMATORS, Maps, Trials, correlation

GOAL_R = 0.9
GOAL_RATIO_WITHIN = 0.2
_FEWEST_TRIALS = 20
_INPUTS = ("zero-filled", "compensated")
_PLAIN, _BEST = 0, len(ESTIMATORS) - 1


class Case(NamedTuple):
    operator: str
    rate: int


class Outcome(NamedTuple):
    data: str
    case: Case
    trials: Trials
    first_maps: Maps


def agreement(estimate: np.ndarray, error: np.ndarray) -> str:
    """The ratio of the sums with its standard error, r, and a star where both meet the goal."""
    ratio, r = estimate.sum() / error.sum(), correlation(estimate, error)
    standard_error = np.std(estimate - ratio * error, ddof=1) / error.mean() / np.sqrt(len(error))
    met = r >= GOAL_R and abs(ratio - 1) <= GOAL_RATIO_WITHIN and len(error) >= _FEWEST_TRIALS
    return f"{ratio:.2f} ± {standard_error:.2f}, {r:.2f}{' *' if met else ''}"


def add_findings(report: Report, outcomes: Sequence[Outcome]) -> None:
    def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        labels = ((each.data, each.case.operator, f"{each.case.rate}x") for each in outcomes)
        report.table(
            ("data", "sampling", "rate", *header), [(*a, *b) for a, b in zip(labels, rows, strict=True)]
        )

    trials = [outcome.trials for outcome in outcomes]
    report.text(
        "## Estimate against true error\n\nThe poster says that SURE follows the true error closely, and "
        "gives no number. Each cell is the ratio of estimate to error ± its standard error, then r over "
        f"the trials, each one image under one mask. A star meets the goal: r of {GOAL_R} and a ratio "
        f"within {GOAL_RATIO_WITHIN:.0%} of 1, over {_FEWEST_TRIALS} trials or more. A recording's frames "
        "are alike, so its r only asks whether an estimate tells a good mask from a bad one."
    )
    table(ESTIMATORS, [[agreement(estimate, each.error) for estimate in each.estimates.T] for each in trials])
    report.text(
        "Brighter images have larger errors, which flatters r. The first column is what the input's "
        "estimated variance reaches with no look at the network; in the second, estimate and error are "
        f"divided by the image's energy. Pairs are {ESTIMATORS[_PLAIN]} / {ESTIMATORS[_BEST]}. A map's r is "
        f"the median over the trials, over single pixels and over blocks of {BLOCK} x {BLOCK}."
    )
    table(
        (
            "r of variance",
            "r, relative",
            f"trials within {GOAL_RATIO_WITHIN:.0%}",
            "map r, pixels",
            "map r, blocks",
        ),
        list(map(_harder_tests, trials)),
    )
    report.text(
        "## Density compensation and recovery\n\nPairs are zero-filled / compensated. The slope of the "
        "residual against the truth is 0 for an unbiased input, and the excess kurtosis is 0 for a "
        "Gaussian one. Errors are fractions of the images' energy."
    )
    table(("slope", "excess kurtosis", "input error", "recovered error"), list(map(_recovery, trials)))

    for (data, operator), group in groupby(outcomes, lambda each: (each.data, each.case.operator)):
        rates = list(group)
        report.text(f"## Plots: {data}, {operator}")
        for name, draw in (("residuals", _residuals), ("agreement", _scatter), ("maps", _maps)):
            figure = draw(rates)
            figure.suptitle(f"{data}, {operator}")
            report.figure(f"{data}-{operator}-{name}".lower().replace(" ", "-"), figure)


def _pair(values: Sequence[float] | np.ndarray, style: str = ".2f") -> str:
    return " / ".join(format(value, style) for value in values)


def _harder_tests(trials: Trials) -> list[str]:
    shown = trials.estimates.T[[_PLAIN, _BEST]]
    return [
        f"{correlation(trials.variance, trials.error):.2f}",
        _pair([correlation(each / trials.energy, trials.error / trials.energy) for each in shown]),
        _pair(np.mean(np.abs(shown / trials.error - 1) <= GOAL_RATIO_WITHIN, axis=1), ".0%"),
        *map(_pair, np.nanmedian(trials.map_r, axis=0)[:, [_PLAIN, _BEST]]),
    ]


def _recovery(trials: Trials) -> list[str]:
    return [
        _pair(trials.slopes.mean(axis=0)),
        _pair([float(scipy.stats.kurtosis(each.ravel())) for each in trials.residuals.swapaxes(0, 1)], ".1f"),
        _pair(trials.input_errors.sum(axis=0) / trials.energy.sum(), ".3f"),
        f"{trials.error.sum() / trials.energy.sum():.3f}",
    ]


def _residuals(rates: Sequence[Outcome]) -> Figure:
    figure = new_figure(len(rates), 2)
    edges, levels = np.linspace(-6, 6, 61), np.linspace(-3.5, 3.5, 41)
    for outcome, (histogram, quantiles) in zip(rates, figure.subplots(2, len(rates)).T, strict=True):
        for name, values in zip(_INPUTS, outcome.trials.residuals.swapaxes(0, 1), strict=True):
            histogram.hist(values.ravel(), edges, density=True, histtype="step", label=name)
            quantiles.plot(levels, np.quantile(values, scipy.stats.norm.cdf(levels)), ".")
        histogram.plot(edges, scipy.stats.norm.pdf(edges), "k:", label="Gaussian")
        histogram.set(title=f"{outcome.case.rate}x", xlabel="residual / its RMS", ylabel="density")
        quantiles.plot(levels, levels, "k:")
        quantiles.set(xlabel="Gaussian quantile", ylabel="residual's quantile")
    figure.axes[0].legend(fontsize="small")
    return figure


def _scatter(rates: Sequence[Outcome]) -> Figure:
    figure = new_figure(len(rates))
    for outcome, axes in zip(rates, figure.subplots(1, len(rates)), strict=True):
        for estimator in (_PLAIN, _BEST):
            axes.plot(
                outcome.trials.error, outcome.trials.estimates[:, estimator], ".", label=ESTIMATORS[estimator]
            )
        axes.axline((0, 0), slope=1, color="k", linestyle=":")
        axes.set(title=f"{outcome.case.rate}x", xlabel="true squared error", ylabel="estimate")
    figure.axes[0].legend(fontsize="small")
    return figure


def _maps(rates: Sequence[Outcome]) -> Figure:
    figure = new_figure(4, len(rates))
    for outcome, row in zip(rates, figure.subplots(len(rates), 5), strict=True):
        maps = outcome.first_maps
        for axes, title, image in zip(row, ("full", "recovered"), (maps.truth, maps.recovered), strict=False):
            axes.imshow(20 * np.log10(image + 1e-6), "gray", vmin=-60, vmax=0, aspect="auto")
            axes.set_title(f"{outcome.case.rate}x, {title}")
        # One pixel's estimate is mostly noise.
        errors = [
            scipy.ndimage.uniform_filter(each, 5) for each in (maps.error, *maps.estimates[[_PLAIN, _BEST]])
        ]
        limit = float(errors[0].max())
        colours = SymLogNorm(10 ** np.round(np.log10(limit / 100)), vmin=-limit, vmax=limit)
        for axes, title, error in zip(
            row[2:], ("true error", ESTIMATORS[_PLAIN], ESTIMATORS[_BEST]), errors, strict=True
        ):
            axes.imshow(error, "RdBu_r", norm=colours, aspect="auto")
            axes.set_title(title)
        figure.colorbar(row[-1].images[0], label="squared error, mean of 5 x 5")
        for axes in row:
            axes.set(xticks=[], yticks=[])
    return figure
