"""Runs frames with references through the deployed path, and fits a calibration to what came out."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from ..edge.acquisition import RecordedFrame
from ..edge.calibration import Calibration, conditions
from ..edge.errors import InputError
from ..edge.front_ends.reference import reference_image
from ..edge.reconstructor import Reconstructor
from ..edge.verdict import CALIBRATION_CODES
from .conformal import Observation, fit_source, require_enough
from .metrics import mae

_PIXELS_PER_FRAME = 1024


def calibrate(
    reconstructor: Reconstructor,
    frames: Iterable[RecordedFrame],
    tolerance: float | None = None,
    report: Callable[[str], None] = lambda line: None,
) -> Calibration:
    """Frames with a fault of the RF are left out, since such frames are never given a bound."""
    spec, rng = reconstructor.bundle.manifest.front_end, np.random.default_rng(0)
    by_source: dict[str, list[Observation]] = {}
    left_out: Counter[str] = Counter()
    clip_of_samples: dict[int, str] = {}
    same_clip: dict[str, str] = {}
    for recorded in frames:
        frame = recorded.frame
        if frame.source is None:
            raise InputError(
                f"{recorded.clip} does not name its scanner, and a calibration covers named sources only. "
                "Pass --source NAME, with the name that the scanner will send."
            )
        result = reconstructor.reconstruct(frame)
        if faults := [reason.code for reason in result.reasons if reason.code not in CALIBRATION_CODES]:
            left_out[faults[0]] += 1
            continue
        assert (
            result.z_m
            and result.image is not None
            and result.das is not None
            and result.uncertainty is not None
        )
        reference = reference_image(recorded, spec, result.z_m)
        # A copy of a file is no new recording.
        clip = same_clip.setdefault(
            recorded.clip, clip_of_samples.get(digest := hash(frame.samples.tobytes()), recorded.clip)
        )
        clip_of_samples[digest] = clip
        pixels = rng.integers(reference.size, size=_PIXELS_PER_FRAME)
        by_source.setdefault(frame.source, []).append(
            Observation(
                clip,
                conditions(frame, result),
                mae(result.image, reference),
                mae(result.das, reference),
                np.abs(result.image - reference).ravel()[pixels],
                result.uncertainty.ravel()[pixels],
            )
        )
    why_fewer = ", ".join(f"{count} {code}" for code, count in left_out.most_common())
    note = f" (frames left out: {why_fewer})" if why_fewer else ""
    if not by_source:
        require_enough(0, note)
    bundle = reconstructor.bundle
    sources = dict(bundle.calibration.sources) if bundle.calibration else {}
    for source, observations in by_source.items():
        require_enough(len({each.clip for each in observations}), f" from {source!r}{note}")
        sources[source] = own = fit_source(observations, tolerance)
        within = np.mean([own.error.bound(each.conditions) <= own.tolerance for each in observations])
        network_mae, das_mae = np.median([(each.mae, each.das_mae) for each in observations], axis=0)
        report(f"source     {source!r}: {own.frames} frames of {own.scenes} scenes")
        report(f"median MAE {network_mae:.4f}; plain DAS {das_mae:.4f}")
        report(f"tolerance  {own.tolerance:.4f}; {within:.0%} of these frames have a bound within it")
        report(f"intervals  {own.interval_offset:.4f} + {own.interval_slope:.3g} x spread")
    report(f"left out   {why_fewer or 'none'}")
    if kept := [source for source in sources if source not in by_source]:
        report(f"kept       {', '.join(map(repr, kept))}, from the bundle's earlier calibration")
    return Calibration(fingerprint=bundle.fingerprint, lighting=bundle.manifest.lighting, sources=sources)
