"""Joins the checks of the RF with the calibration and the audits. A frame is trusted when there is no reason not to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .acquisition import Frame
from .audits.conformal import FEWEST_SCENES
from .audits.standing import AUDITS_STOPPED, BOUND_BROKEN, LAPSE_S, OUT_OF_FOCUS, Standing
from .calibration import Calibration, SourceCalibration, conditions
from .result import Reason, Result

NOT_CALIBRATED, OUTSIDE_RANGE = "not_calibrated_for_source", "outside_calibrated_range"
ABOVE_TOLERANCE = "error_bound_above_tolerance"
_NOT_OF_THE_RF = (NOT_CALIBRATED, OUTSIDE_RANGE, ABOVE_TOLERANCE, OUT_OF_FOCUS, BOUND_BROKEN, AUDITS_STOPPED)
_UNAUDITED = Standing(bundle="")


def rf_faults_of(result: Result) -> list[Reason]:
    return [reason for reason in result.reasons if reason.code not in _NOT_OF_THE_RF]


def judged(
    result: Result,
    frame: Frame,
    faults: Sequence[Reason],
    calibration: Calibration | None,
    standing: Standing | None = None,
) -> Result:
    """`result` with its verdict. Bounds are given only to frames like those that they were measured on."""
    source, scores, standing = frame.source, conditions(frame, result), standing or _UNAUDITED
    sources = dict(calibration.sources) if calibration else {}
    given = None if source is None or standing.overruled else sources.get(source)
    covering = _covering(source, scores, given, standing)
    if source is not None and standing.earned:
        sources.setdefault(source, standing.earned)
    if sources:
        relevant = [sources[source]] if source in sources else sources.values()
        largest_mwur = max(each.largest_mwur for each in relevant)
        result = replace(result, calibrated_on=tuple(sources), mwur_normalised=scores["mwur"] / largest_mwur)

    reasons, bounds = (
        list(faults),
        dict.fromkeys(("error_bound", "confidence", "interval_offset", "interval_slope")),
    )
    if standing.objection:
        reasons.append(standing.objection)
    if isinstance(covering, Reason):
        # A fault is the thing to mend, whatever scores it has put out of range.
        if not (reasons and covering.code == OUTSIDE_RANGE):
            reasons.append(covering)
    elif not reasons:
        bound, tolerance = covering.error.bound(scores), covering.tolerance
        bounds = {
            "error_bound": bound,
            "confidence": covering.error.chance_within(scores, tolerance),
            "interval_offset": covering.interval_offset,
            "interval_slope": covering.interval_slope,
        }
        if bound > tolerance:
            text = f"The error may reach {bound:.3f}, and the tolerance is {tolerance:.3f}. Compare with the DAS image."
            reasons.append(Reason(ABOVE_TOLERANCE, text))
    return replace(result, **bounds, verdict="uncertain" if reasons else "trusted", reasons=tuple(reasons))


def _covering(
    source: str | None, scores: Mapping[str, float], given: SourceCalibration | None, standing: Standing
) -> SourceCalibration | Reason:
    """The bundle's own calibration where it applies, or else the one that audits have earned, or why neither."""
    outside = given.outside(scores) if given else []
    if given and not outside:
        return given
    if standing.earned and standing.lapsed:
        return Reason(
            AUDITS_STOPPED,
            f"No audit has measured the error for {LAPSE_S:g} s. Send all angles now and then.",
        )
    if standing.earned and not (outside := standing.earned.outside(scores)):
        return standing.earned
    progress = f"{standing.scenes} of {FEWEST_SCENES} scenes: keep moving the probe."
    if outside:
        mend = (
            progress if standing.scenes and not standing.earned else "Audit or calibrate on such frames too."
        )
        return Reason(
            OUTSIDE_RANGE, f"The calibration saw nothing like this frame: {'; '.join(outside)}. {mend}"
        )
    if standing.restarted:
        return Reason(BOUND_BROKEN, f"Audits broke the bound too often, so it is measured anew. {progress}")
    if source is None:
        return Reason(
            NOT_CALIBRATED, "The error is unknown for frames that name no source. Name the scanner."
        )
    mend = progress if standing.scenes else "Send audits, or calibrate on this scanner's recordings."
    return Reason(NOT_CALIBRATED, f"The error is unknown for the source {source[:80]!r}. {mend}")
