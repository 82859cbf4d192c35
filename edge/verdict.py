"""Joins the checks of the RF with the calibration. A frame is trusted when there is no reason not to."""

from collections.abc import Sequence
from dataclasses import replace

from .acquisition import Frame
from .calibration import Calibration, conditions
from .result import Reason, Result

NOT_CALIBRATED, OUTSIDE_RANGE = "not_calibrated_for_source", "outside_calibrated_range"
ABOVE_TOLERANCE = "error_bound_above_tolerance"
CALIBRATION_CODES = (NOT_CALIBRATED, OUTSIDE_RANGE, ABOVE_TOLERANCE)
"""The reasons that say nothing against the RF itself."""


def judged(result: Result, frame: Frame, faults: Sequence[Reason], calibration: Calibration | None) -> Result:
    """`result` with its verdict. Bounds are given only to frames like those that they were measured on."""
    reasons, source, scores = list(faults), frame.source, conditions(frame, result)
    sources = calibration.sources if calibration else {}
    own = None if source is None else sources.get(source)
    if sources:
        largest_mwur = own.largest_mwur if own else max(each.largest_mwur for each in sources.values())
        result = replace(result, calibrated_on=tuple(sources), mwur_normalised=scores["mwur"] / largest_mwur)
    if own is None:
        whose = "frames that name no source" if source is None else f"the source {source[:80]!r}"
        text = f"The error is unknown for {whose}. Run `sonoedge calibrate` on this scanner's recordings."
        reasons.append(Reason(NOT_CALIBRATED, text))
    elif faults:
        pass  # the fault is the thing to mend, whatever scores it has put out of range
    elif outside := own.outside(scores):
        text = f"The calibration saw nothing like this frame: {'; '.join(outside)}. Calibrate on such frames too."
        reasons.append(Reason(OUTSIDE_RANGE, text))
    else:
        bound, tolerance = own.error.bound(scores), own.tolerance
        result = replace(
            result,
            error_bound=bound,
            confidence=own.error.chance_within(scores, tolerance),
            interval_offset=own.interval_offset,
            interval_slope=own.interval_slope,
        )
        if bound > tolerance:
            text = f"The error may reach {bound:.3f}, and the tolerance is {tolerance:.3f}. Compare with the DAS image."
            reasons.append(Reason(ABOVE_TOLERANCE, text))
    return replace(result, verdict="uncertain" if reasons else "trusted", reasons=tuple(reasons))
