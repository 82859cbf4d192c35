"""The thesis's experiments that each train networks: the baseline, the losses, less data, photoacoustics."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...edge.errors import InputError
from ..evaluation import SUMMARY_HEADER, Scored
from . import plots
from .lab import Lab, Model
from .report import Report, new_figure
from .scores import AUC_MEANS, PUBLISHED_R, SCORES, cell, separation
from .step_cost import step_cost


class Published(NamedTuple):
    mae: float
    dice: float
    real_mae: float = np.nan


PUBLISHED = {
    ("mae", 1): Published(0.0691, 0.951, 0.119),
    ("mwur", 1): Published(0.191, 0.941),
    ("mae+mwur", 1): Published(0.0681, 0.951, 0.131),
    ("mae", 4): Published(0.084, 0.94),
    ("mae", 8): Published(0.088, 0.89),
    ("mae", 16): Published(0.096, 0.64),
    ("mae+mwur", 4): Published(0.088, 0.93),
    ("mae+mwur", 8): Published(0.087, 0.89),
    ("mae+mwur", 16): Published(0.094, 0.84),
}
_PUBLISHED_PHOTOACOUSTIC_R = {"validation": 0.471, "test": 0.142}
_BASELINES_MEAN = (
    "`flat image` is the MAE of one grey for each region, chosen knowing the target; `DAS` is that of plain "
    "delay and sum."
)


def _one_network(
    lab: Lab, report: Report, published: Mapping[str, str], published_r: Mapping[str, float]
) -> None:
    model = Model(lab)
    sets = model.held_out()
    report.table(
        ("set", *SUMMARY_HEADER, "published"),
        ([part, *scored.summary(), published[part]] for part, scored in sets.items()),
    )
    report.text(f"{_BASELINES_MEAN} The bundle is {model.bundle.path}.")
    figure = new_figure(2)
    left, right = figure.subplots(1, 2)
    plots.against_mae(left, "MWUR", {part: (scored.mwur, scored.mae) for part, scored in sets.items()})
    ours = [scored.r(scored.mwur).value for scored in sets.values()]
    plots.beside_published(right, "r(MWUR, MAE)", list(sets), ours, [published_r[part] for part in sets])
    report.figure("mwur", figure)
    shown = [*islice(lab.data.frames(lab.data.rows["test"]), 2), *lab.real[:1]]
    report.figure("frames", plots.pictures(model.bundle, shown))
    report.write()


def baseline(lab: Lab, out: Path) -> None:
    published = {
        "validation": "r 0.665",
        "test": "MAE 0.0691 ± 0.0128, Dice 0.951 ± 0.088, r 0.654",
        "real": "MAE 0.119 ± 0.029, r 0.892",
    }
    _one_network(lab, lab.report(out, "The thesis's network"), published, PUBLISHED_R["MWUR"])


def photoacoustics(lab: Lab, out: Path) -> None:
    report = lab.report(out, "Photoacoustics")
    report.text("The mask is the concentration map, and Dice compares where it is above 0.5.")
    published = {part: f"r {r}" for part, r in _PUBLISHED_PHOTOACOUSTIC_R.items()}
    _one_network(lab, report, published, _PUBLISHED_PHOTOACOUSTIC_R)


def _compare(lab: Lab, report: Report, runs: list[tuple[str, int]]) -> None:
    """`runs` are losses and fractions. Each is tested on the same fraction of the test set, as published."""
    rows, tests, published = [], dict[str, Scored](), list[Published]()
    for loss, fraction in runs:
        model, label = Model(lab, loss, fraction), f"{loss}, 1/{fraction}" if fraction > 1 else loss
        try:
            sets = model.held_out(("test", "real"))
        except InputError as error:
            # MWUR alone is least for a constant image, and export refuses a network that has found one.
            if loss != "mwur":
                raise
            report.text(f"The network trained on MWUR alone could not be scored: {error}")
            continue
        whole, theirs = sets["test"], PUBLISHED[loss, fraction]
        tests[label] = test = whole.first(model.frames_in("test"))
        published.append(theirs)
        real_mae = sets["real"].mae.mean() if lab.real else np.nan
        rows.append(
            [
                label,
                *test.summary(),
                *([f"{whole.r(whole.mwur):.2f}"] if fraction > 1 else [f"{test.mwur.mean():.2g}"]),
                cell(real_mae, ".3f"),
                cell(separation(sets, SCORES["MWUR"])),
                " / ".join(cell(value, "g") for value in theirs),
            ]
        )
    extra = "r, whole test set" if runs[0][1] > 1 else "MWUR"
    report.table(("loss", *SUMMARY_HEADER, extra, "real MAE", "AUC", "published MAE / Dice / real MAE"), rows)
    report.text(f"{_BASELINES_MEAN} {AUC_MEANS}")
    figure = new_figure(2)
    left, right = figure.subplots(1, 2)
    errors, overlaps = (
        [t.mae.mean() for t in tests.values()],
        [float(np.nanmean(t.dice)) for t in tests.values()],
    )
    plots.beside_published(left, "test MAE", list(tests), errors, [each.mae for each in published])
    plots.beside_published(right, "Dice", list(tests), overlaps, [each.dice for each in published])
    report.figure("accuracy", figure)


def losses(lab: Lab, out: Path) -> None:
    report = lab.report(out, "The three losses")
    _compare(lab, report, [run for run in PUBLISHED if run[1] == 1])
    examples, weighted = lab.examples(lab.recipe.batch), lab.recipe.model_copy(update={"loss": "mae+mwur"})
    costs = {
        "mae: one pass": step_cost(lab.recipe, examples, True),
        f"mae+mwur: {weighted.passes} passes, the encoder once": step_cost(weighted, examples, True),
        f"mae+mwur: {weighted.passes} whole runs": step_cost(weighted, examples, False),
    }
    report.table(
        (f"a step of {weighted.batch} frames, forward and backward", "GFLOP", "seconds"),
        ([name, f"{cost.operations / 1e9:.1f}", f"{cost.seconds:.3f}"] for name, cost in costs.items()),
    )
    report.text("Published: the weighted loss takes over twice the training time.")
    report.write()


def reduced(lab: Lab, out: Path) -> None:
    report = lab.report(out, "Less data")
    _compare(lab, report, [run for run in PUBLISHED if run[1] > 1])
    report.text(
        "Published: MWUR still separates real from simulated, while r falls, also on the whole test set."
    )
    report.write()
