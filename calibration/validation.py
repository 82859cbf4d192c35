"""Results against their references: each frame's metrics, and the figures that sum them up."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..edge.acquisition import RecordedFrame
from ..edge.bundle import Bundle
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.result import Result
from ..edge.uncertainty import MASK_THRESHOLD
from . import metrics
from .metrics import Estimate

# The network, its two baselines, and the reference itself, whose contrast and speckle are the ones to match.
PICTURES = ("network", "das", "flat", "reference")


class Figure(NamedTuple):
    label: str
    estimate: Estimate
    format_spec: str

    def __str__(self) -> str:
        return format(self.estimate, self.format_spec)


def _frame_metrics(result: Result, recorded: RecordedFrame, spec: FrontEndSpec) -> dict[str, float]:
    if result.image is None or result.reference is None:
        return {}
    assert result.x_m and result.z_m and result.das is not None and result.mask is not None
    reference, true_mask = result.reference, recorded.target_mask
    pixel_mm = 1e3 * np.ptp([result.z_m, result.x_m], axis=1) / (np.array(reference.shape) - 1)
    region = metrics.speckle_region(reference)
    row = {}
    images = (result.image, result.das, metrics.flat_image(reference, true_mask), reference)
    for name, image in zip(PICTURES, images, strict=True):
        if name != "reference":
            row |= {
                f"{name} {metric.__name__}": metric(image, reference)
                for metric in (metrics.mae, metrics.psnr_db, metrics.ssim)
            }
        if name != "flat":
            snr, *fwhm_pixels = metrics.speckle(image, region, spec.dynamic_range_db)
            names = (f"{name} speckle_snr", f"{name} axial_fwhm_mm", f"{name} lateral_fwhm_mm")
            row |= dict(zip(names, (snr, *(fwhm_pixels * pixel_mm)), strict=True))
            if true_mask is not None:
                row[f"{name} gcnr"] = metrics.gcnr(image, true_mask)
    if true_mask is not None:
        row["network dice"] = metrics.dice(result.mask, true_mask)
        row["falsely_masked"] = np.nan if (true_mask > MASK_THRESHOLD).any() else result.mask.mean()
    if (half_width := result.interval_half_width) is not None:
        error = np.abs(result.image - reference)
        row |= {"interval_coverage": (error <= half_width).mean(), "interval_half_width": half_width.mean()}
    return row


class Validation:
    """One column for each metric, with a row for each frame and NaN where a frame lacks it."""

    def __init__(self, pairs: Iterable[tuple[Result, RecordedFrame]], bundle: Bundle) -> None:
        spec, sources = bundle.manifest.front_end, bundle.calibration.sources if bundle.calibration else {}
        rows, clips = [], []
        for result, recorded in pairs:
            scores = {
                name: getattr(result, name) for name in ("mwur", "uq_mean", "error_bound", "confidence")
            }
            if own := sources.get(recorded.frame.source or ""):
                scores["tolerance"] = own.tolerance
            rows.append(
                {**scores, "trusted": result.verdict == "trusted", **_frame_metrics(result, recorded, spec)}
            )
            clips.append(recorded.clip)
        self.clips = np.array(clips)
        self.columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(rows), np.nan))
        for name in set().union(*rows):
            self.columns[name] = np.array([row.get(name) for row in rows], float)
        self.mae = self.columns["network mae"]

    def mean(self, column: str) -> float | None:
        values = self.columns[column]
        return float(np.nanmean(values)) if np.isfinite(values).any() else None

    def estimate(self, statistic: Callable[..., float | np.floating], *columns: np.ndarray) -> Estimate:
        return metrics.bootstrap_interval(statistic, *columns, clips=self.clips)

    def image_quality(self) -> list[tuple[str, list[str]]]:
        """For each metric that any frame has, its mean for each of PICTURES."""
        wanted = {
            "mae": ("MAE", ".4f"),
            "psnr_db": ("PSNR, dB", ".1f"),
            "ssim": ("SSIM", ".3f"),
            "dice": ("Dice, frames with a foreground", ".3f"),
            "gcnr": ("gCNR", ".3f"),
            "speckle_snr": ("Speckle SNR", ".2f"),
            "axial_fwhm_mm": ("Speckle FWHM in depth, mm", ".3f"),
            "lateral_fwhm_mm": ("Speckle FWHM across, mm", ".3f"),
        }
        return [
            (
                label,
                [
                    format(self.estimate(np.mean, self.columns[f"{picture} {name}"]), spec)
                    for picture in PICTURES
                ],
            )
            for name, (label, spec) in wanted.items()
            if np.isfinite(self.columns[f"network {name}"]).any()
        ]

    def reliability(self) -> list[Figure]:
        """The figures that the frames allow."""
        columns, mae, estimate = self.columns, self.mae, self.estimate
        trusted_mae = np.where(columns["trusted"] == 1, mae, np.nan)
        tolerance = columns["tolerance"]
        figures = [
            Figure("Pearson r, MWUR against MAE", estimate(metrics.pearson, columns["mwur"], mae), ".3f"),
            Figure("Spearman r, MWUR against MAE", estimate(metrics.spearman, columns["mwur"], mae), ".3f"),
            Figure(
                "Frames within their 95% bound", estimate(_share_within, mae, columns["error_bound"]), ".1%"
            ),
            Figure(
                "Pixels within their 90% interval", estimate(np.mean, columns["interval_coverage"]), ".1%"
            ),
            Figure(
                "Mean half-width of the intervals", estimate(np.mean, columns["interval_half_width"]), ".4f"
            ),
            Figure("Frames that are trusted", estimate(np.mean, columns["trusted"]), ".1%"),
            Figure("Trusted frames within tolerance", estimate(_share_within, trusted_mae, tolerance), ".2%"),
            Figure(
                "Pixels masked in frames with no foreground",
                estimate(np.mean, columns["falsely_masked"]),
                ".3%",
            ),
        ]
        return [figure for figure in figures if np.isfinite(figure.estimate.value)]


def _share_within(errors: np.ndarray, limits: np.ndarray) -> np.floating:
    return np.mean(errors <= limits)
