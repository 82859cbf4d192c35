"""The thesis's experiments on one network: which score follows the error, and tells real from simulated."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from ...edge.errors import InputError
from ..evaluation import Scored
from ..network import DropoutRates
from . import plots
from .lab import Lab, Model
from .report import new_figure

SCORES: dict[str, Callable[[Scored], np.ndarray]] = {
    "MWUR": lambda scored: scored.mwur,
    "UQmean": lambda scored: scored.uq_mean,
    "UQmax": lambda scored: scored.uq_max,
}
PUBLISHED_R = {
    "MWUR": {"validation": 0.665, "test": 0.654, "real": 0.892},
    "UQmean": {"validation": 0.378, "test": 0.354, "real": 0.717},
    "UQmax": {"validation": -0.03, "test": -0.05, "real": 0.13},
}
DROPOUTS = (
    *(DropoutRates(rate, rate, rate) for rate in (0.001, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5)),
    DropoutRates(c=0.5, s=0.1, r=0.5),
    DropoutRates(c=0.5, s=0.5, r=0.1),
)
AUC_MEANS = (
    "AUC is the chance that a real frame scores higher than a simulated test frame: 1 separates them as "
    "published, 0.5 does not, and 0 separates them the wrong way round."
)


def separation(sets: Mapping[str, Scored], score: Callable[[Scored], np.ndarray]) -> float:
    """The AUC, or NaN without real frames."""
    if "real" not in sets:
        return np.nan
    simulated, real = score(sets["test"]), score(sets["real"])
    is_real = np.repeat([False, True], [len(simulated), len(real)])
    return np.asarray(roc_auc_score(is_real, np.concatenate([simulated, real]))).item()


def cell(value: float, digits: str = ".2f") -> str:
    return "–" if np.isnan(value) else f"{value:{digits}}"


def scores(lab: Lab, out: Path) -> None:
    report, sets = lab.report(out, "Scores against MAE"), Model(lab).held_out()
    figure, rows = new_figure(3, 2), []
    for (name, score), (above, below) in zip(SCORES.items(), figure.subplots(2, 3).T, strict=True):
        ours = [scored.r(score(scored)) for scored in sets.values()]
        published = [PUBLISHED_R[name][part] for part in sets]
        rows += [
            [name, part, f"{r:.2f}", PUBLISHED_R[name][part]] for part, r in zip(sets, ours, strict=True)
        ]
        plots.against_mae(above, name, {part: (score(scored), scored.mae) for part, scored in sets.items()})
        plots.beside_published(below, f"r({name}, MAE)", list(sets), [r.value for r in ours], published)
    report.table(("score", "frames", "Pearson r with MAE", "published"), rows)
    report.figure("scores", figure)
    report.write()


def real(lab: Lab, out: Path) -> None:
    if not lab.real:
        raise InputError("This study needs real frames. Name recordings after it: sonoedge study real FILE.")
    report, sets = lab.report(out, "Simulated against real"), Model(lab).held_out()
    figure, rows = new_figure(3), []
    for (name, score), axes in zip(SCORES.items(), figure.subplots(1, 3), strict=True):
        values = {part: score(sets[part]) for part in ("test", "real")}
        ranges = [f"{each.min():.4f} to {each.max():.4f}" for each in values.values()]
        rows.append([name, *ranges, cell(separation(sets, score)), "separates"])
        plots.distributions(axes, f"{name} (published: real is higher)", values)
    report.table(("score", "simulated test frames", "real frames", "AUC", "published"), rows)
    report.text(AUC_MEANS)
    report.figure("real", figure)
    report.write()


def dropout(lab: Lab, out: Path) -> None:
    report, rows = lab.report(out, "Dropout at inference"), []
    figure = new_figure(3 if lab.real else 2)
    panels = figure.subplots(1, 3 if lab.real else 2)
    labels = [f"{rates.c:g}, {rates.s:g}, {rates.r:g}" for rates in DROPOUTS]
    by_rates = [Model(lab, dropout=rates).held_out(("test", "real")) for rates in DROPOUTS]
    for label, sets in zip(labels, by_rates, strict=True):
        test = sets["test"]
        accuracy = (f"{test.mae.mean():.4f}", f"{np.nanmean(test.dice):.3f}", f"{test.mwur.mean():.4f}")
        aucs = (cell(separation(sets, score)) for score in SCORES.values())
        rows.append([label, *accuracy, f"{test.r(test.mwur):.2f}", *aucs])
    header = ("c, s, r", "test MAE", "Dice", "MWUR", "r(MWUR, MAE)", *(f"AUC {name}" for name in SCORES))
    report.table(header, rows)
    report.text(
        "Published: 0.5 everywhere is best (r = 0.654), the rate r matters more than s, and all three scores "
        f"separate real from simulated once the rate is above 0.2. {AUC_MEANS}"
    )
    tests = [sets["test"] for sets in by_rates]
    published = [PUBLISHED_R["MWUR"]["test"] if rates == DropoutRates() else np.nan for rates in DROPOUTS]
    plots.beside_published(panels[0], "r(MWUR, MAE)", labels, [t.r(t.mwur).value for t in tests], published)
    plots.distributions(panels[1], "MWUR", {label: t.mwur for label, t in zip(labels, tests, strict=True)})
    panels[1].tick_params("x", labelrotation=90)
    if lab.real:
        published = [1 if rates.c == rates.r == rates.s > 0.2 else np.nan for rates in DROPOUTS]
        aucs = [separation(sets, SCORES["MWUR"]) for sets in by_rates]
        plots.beside_published(panels[2], "AUC of MWUR", labels, aucs, published)
    report.figure("dropout", figure)
    report.write()


def normalisation(lab: Lab, out: Path) -> None:
    report, model = lab.report(out, "Normalising MWUR"), Model(lab)
    sets = model.held_out()
    largest = max(model.on(part).mwur.max() for part in ("training", "validation"))
    kinds: dict[str, tuple[Callable[[Scored], np.ndarray], str]] = {
        "none": (lambda scored: scored.mwur, "r = 0.654; separates"),
        # The median of WUR over its maximum.
        "the frame's own maximum": (lambda scored: scored.mwur / scored.uq_max, "loses both"),
        "the largest MWUR in training and validation": (lambda scored: scored.mwur / largest, "keeps both"),
    }
    figure, rows = new_figure(3), []
    for (name, (score, published)), axes in zip(kinds.items(), figure.subplots(1, 3), strict=True):
        correlations = (f"{scored.r(score(scored)):.2f}" for scored in sets.values())
        rows.append([name, *correlations, cell(separation(sets, score)), published])
        plots.against_mae(axes, f"divisor: {name}", {p: (score(each), each.mae) for p, each in sets.items()})
        axes.set_title(f"published: {published}")
    report.table(("divisor", *(f"r, {part}" for part in sets), "AUC", "published"), rows)
    report.text(f"The largest MWUR is {largest:.4f}. A constant divisor cannot change r or AUC. {AUC_MEANS}")
    report.figure("normalisation", figure)
    report.write()
