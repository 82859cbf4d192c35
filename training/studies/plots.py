"""The kinds of plot that the thesis's studies draw."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...edge.acquisition import RecordedFrame
from ...edge.bundle import Bundle
from ...edge.reconstructor import Reconstructor
from .report import new_figure


def beside_published(
    axes: Axes, title: str, labels: Sequence[str], ours: Sequence[float], published: Sequence[float]
) -> None:
    """NaN leaves a bar out."""
    places = np.arange(len(labels))
    axes.bar(places - 0.2, ours, 0.4, label="ours")
    axes.bar(places + 0.2, published, 0.4, label="published", color="0.6")
    axes.set_xticks(places, labels, rotation=30, ha="right")
    axes.set_title(title)
    axes.margins(y=0.2)
    axes.legend(fontsize="small", loc="upper center", ncols=2)


def against_mae(axes: Axes, name: str, points: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """`points` gives the score and the MAE of each set of frames."""
    for label, (score, mae) in points.items():
        axes.scatter(score, mae, 10, alpha=0.7, label=label)
    axes.set(xlabel=name, ylabel="MAE")
    axes.locator_params(nbins=4)
    axes.legend(fontsize="small")


def distributions(axes: Axes, title: str, values: Mapping[str, np.ndarray]) -> None:
    axes.boxplot(list(values.values()))
    axes.set_xticks(range(1, len(values) + 1), list(values))
    axes.set_title(title)


def pictures(bundle: Bundle, frames: Sequence[RecordedFrame]) -> Figure:
    figure = new_figure(3, len(frames))
    rows = figure.subplots(len(frames), 6, squeeze=False)
    with Reconstructor(bundle, backend="cpu") as reconstructor:
        for row, recorded in zip(rows, frames, strict=True):
            result = reconstructor.reconstruct(recorded.frame)
            assert result.x_m and result.z_m
            panels = {
                "DAS": result.das,
                "target": recorded.target,
                "network": result.image,
                "target mask": recorded.target_mask,
                "probability": result.probability,
                "uncertainty": result.uncertainty,
            }
            for axes, (title, values) in zip(row, panels.items(), strict=True):
                axes.set_axis_off()
                if values is not None:
                    colours, top = ("magma", None) if title == "uncertainty" else ("gray", 1)
                    axes.imshow(values, colours, vmin=0, vmax=top, extent=(*result.x_m, *result.z_m[::-1]))
                    axes.set_title(title)
    return figure
