"""Whether two replays of one recording agree: the acceptance test after a new engine, precision or JetPack."""

from pathlib import Path

import numpy as np

from ..edge.errors import CheckFailed, InputError
from ..edge.parity import Outcome, breach, measure_parity
from ..edge.result import Result
from ..edge.result_file import read_results

FEWEST_SAME_VERDICTS = 0.99


def _outcome(result: Result) -> Outcome | None:
    if result.image is None or result.probability is None or result.mwur is None:
        return None
    return Outcome(result.image, result.probability, result.mwur)


def compare_results(new: Path, old: Path) -> str:
    """A summary, or CheckFailed if any frame breaks the parity limits or too many verdicts changed."""
    with read_results(new) as new_rows, read_results(old) as old_rows:
        if not np.array_equal(new_rows.column("frame_id"), old_rows.column("frame_id")):
            raise InputError(
                f"{old} holds other frames ({len(old_rows)}) than this replay ({len(new_rows)}). "
                "Compare results of the same recording."
            )
        frames, changed, problems = len(new_rows), 0, []
        worst = np.zeros(2)
        for new_row, old_row in zip(new_rows, old_rows, strict=True):
            result, earlier = new_row.result, old_row.result
            changed += result.verdict != earlier.verdict
            got, wanted = _outcome(result), _outcome(earlier)
            if got is None or wanted is None:
                problem = None if got is wanted else "it is rejected in only one of the two"
            elif got.image.shape != wanted.image.shape or not np.allclose(
                np.array([result.x_m, result.z_m]), np.array([earlier.x_m, earlier.z_m])
            ):
                problem = "the images cover different regions"
            else:
                parity = measure_parity([(got, wanted)])
                worst, problem = np.maximum(worst, (parity.mwur, parity.image_mae)), breach(parity)
            if problem:
                problems.append(f"frame {result.frame_id}: {problem}")
    if problems:
        raise CheckFailed(
            f"{len(problems)} of {frames} frames differ from {old}. The first is {problems[0]}."
        )
    if changed > (1 - FEWEST_SAME_VERDICTS) * frames:
        raise CheckFailed(
            f"{changed} of {frames} verdicts differ from {old}, and {FEWEST_SAME_VERDICTS:.0%} must agree."
        )
    return (
        f"agrees    with {old}: MWUR within {worst[0]:.2%}, image within {worst[1]:.5f} MAE, "
        f"{changed} of {frames} verdicts changed"
    )
