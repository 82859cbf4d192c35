"""The figures of docs/model.md: a calibrated bundle on scenes that it has never seen.

python benchmarks/quality.py test.h5 [--bundle B] [--masks fresh]
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click
import numpy as np
from tqdm import tqdm

from sonoedge.calibration.metrics import dice
from sonoedge.calibration.validation import PICTURES, Validation
from sonoedge.edge import Reconstructor, Result, open_recording
from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.choices import MaskMode
from sonoedge.edge.front_ends.beamforming import DAS_WINDOW, Window, plan_beamformer
from sonoedge.edge.front_ends.levels import condition, log_scale, white_power
from sonoedge.simulation.scenes import SOURCE
from sonoedge.training.studies.report import table

# Flat windows from f/2.4 to f/1.1, then triangles, which come closest to a compound's speckle.
WINDOWS = [
    DAS_WINDOW,
    *(Window(0, half_width, 0.14) for half_width in (0.2, 0.35, 0.42)),
    *(Window(0, half_width, 2 * half_width) for half_width in (0.22, 0.26, 0.3, 0.35)),
    Window(0, 0.35, 0.5),
]
DIMMING_DB = np.arange(0, 5, 0.5)


def das_errors(recorded: RecordedFrame) -> np.ndarray:
    """One-angle DAS under each window and dimming; a compound's speckle is darker than one angle's."""
    frame, target = recorded.frame, recorded.target
    beamform = plan_beamformer(frame.acquisition, frame.samples.shape, target.shape)
    sums, _ = beamform(condition(frame.samples), np.array(WINDOWS, np.float32))
    power = beamform.pixel_power(np.square(sums).sum(axis=2).swapaxes(0, 1))
    levels = log_scale(power, white_power(power[0]), 60)
    return np.array(
        [np.abs((levels - np.float32(db / 60)).clip(0, 1) - target).mean((1, 2)) for db in DIMMING_DB]
    )


@click.command()
@click.argument("scenes", type=Path)
@click.option("--bundle", type=Path)
@click.option("--masks", type=click.Choice(get_args(MaskMode)), default="fixed")
def main(scenes: Path, bundle: Path | None, masks: MaskMode) -> None:
    recording = open_recording(scenes)
    das, pixel_errors, reasons, missed = [], [], [], []
    with Reconstructor(bundle, masks=masks) as served:

        def pairs() -> Iterator[tuple[Result, RecordedFrame]]:
            for recorded in tqdm(recording, disable=None):
                result = served.reconstruct(recorded.frame)
                das.append(das_errors(recorded))
                reasons.extend(reason.code for reason in result.reasons[:1])
                if dice(result.mask, recorded.target_mask) < 0.5:
                    missed.append(result.verdict == "trusted")
                if result.interval_half_width is not None:
                    pixel_errors.append(np.abs(result.image - recorded.target).ravel()[::37])
                yield replace(result, reference=recorded.target), recorded

        calibration = served.bundle.calibration.sources[SOURCE]
        validation = Validation(pairs(), served.bundle)
        print(
            f"{served.bundle.name} in {served.backend.precision}, {len(recording)} scenes, "
            f"tolerance {calibration.tolerance:.4f}"
        )

    print(table(("", *PICTURES), [[label, *cells] for label, cells in validation.image_quality()]))
    rows = [[figure.label, str(figure)] for figure in validation.reliability()]
    errors = np.array(das)
    dimming, window = np.unravel_index(errors.mean(axis=0).argmin(), errors.shape[1:])
    best = errors[:, 0].mean(axis=0).argmin()
    for label, baseline in {
        "plain DAS": errors[:, 0, 0],
        f"the best window, {WINDOWS[best]}": errors[:, 0, best],
        f"the best window and gain, {WINDOWS[window]} at -{DIMMING_DB[dimming]} dB": errors[
            :, dimming, window
        ],
    }.items():
        gain = validation.estimate(
            lambda ours, theirs: 1 - ours.mean() / theirs.mean(), validation.mae, baseline
        )
        rows.append([f"MAE below {label} ({baseline.mean():.4f})", f"{gain:.1%}"])
    rows.append(["Scenes whose cysts are missed (Dice under 0.5)", f"{len(missed)}, {sum(missed)} trusted"])
    rows.append(["Half-width of a constant 90% interval", f"{np.quantile(pixel_errors, 0.9):.4f}"])
    confidence, within = validation.columns["confidence"], validation.mae <= calibration.tolerance
    for low, high in ((0, 0.5), (0.5, 0.95), (0.95, 1)):
        if (group := (confidence >= low) & (confidence < high)).any():
            label = (
                f"Within tolerance, of {group.sum()} frames at a confidence of {confidence[group].mean():.1%}"
            )
            rows.append([label, f"{within[group].mean():.1%}"])
    rows += [
        [f"Not trusted: {code}", f"{reasons.count(code) / len(recording):.1%}"]
        for code in sorted(set(reasons))
    ]
    print(table(("figure", "value"), rows))


if __name__ == "__main__":
    main()
