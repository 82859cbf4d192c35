"""How one probe earns trust from its audits, keeps it, and loses it."""

from collections import deque
from typing import Any, Self

import numpy as np

from ..acquisition import Frame
from ..bundle import Bundle
from ..calibration import BOUND_LEVEL, SCORES_WITH_A_RANGE, SourceCalibration, conditions
from ..errors import InputError
from ..result import Reason, Result
from .conformal import FEWEST_SCENES, Observation, default_tolerance, fit_source, ranges_of
from .references import Reference
from .scenes import Scenes, signature
from .standing import BOUND_BROKEN, OUT_OF_FOCUS, Standing

REMEMBERED_SCENES = 300
_PIXELS_PER_SCENE = 64
_PASSES_TO_REFOCUS = 2
# A true bound is broken in 4 of 10 independent audits once in 1,000 times, and in 5 of 10 once in 15,000.
_LATEST_AUDITS, _MISSES_TO_SUSPEND, _MISSES_TO_RESTART = 10, 4, 5
# The newest scenes wait before they join the fit. Else a sudden worsening would raise the bound, and not break it.
_WAITING_SCENES = _MISSES_TO_RESTART
# Adaptive conformal inference: each miss raises the level by about this much, and 19 hits take that back.
_LEVEL_STEP, _LOWEST_LEVEL = 0.01, 0.9
# While audits go on testing the bound, a frame may lie this far beyond what they saw.
_SCORE_MARGIN_OF_RANGE, _SPEED_MARGIN, _DEPTH_MARGIN = 0.3, 0.015, 0.15


class Account:
    def __init__(self, bundle: Bundle, source: str | None) -> None:
        self._source = source
        self._given = bundle.calibration.sources.get(source) if bundle.calibration and source else None
        self.standing = Standing(bundle=bundle.name)
        self.measured_s = -np.inf
        """When an audit last measured an error."""
        self._scenes = Scenes(REMEMBERED_SCENES)
        self._observations: deque[Observation] = deque(maxlen=REMEMBERED_SCENES)
        self._latest_conditions: deque[dict[str, float]] = deque(maxlen=_LATEST_AUDITS)
        self._audit_misses: deque[bool] = deque(maxlen=_LATEST_AUDITS)
        self._scene_misses: deque[bool] = deque(maxlen=_LATEST_AUDITS)
        self._level, self._passes = BOUND_LEVEL, 0

    def add(self, frame: Frame, result: Result, reference: Reference, now_s: float) -> None:
        if blurred := [reason for reason in reference.reasons if reason.code == OUT_OF_FOCUS]:
            self._passes = 0
            self._change(objection=blurred[0])
        if reference.image is None:
            return
        self._passes += 1
        self.measured_s = now_s
        if self._source is not None:
            self._learn(frame, result, reference.image)
        objection = self.standing.objection
        if not (objection and objection.code == OUT_OF_FOCUS and self._passes < _PASSES_TO_REFOCUS):
            self._change(objection=self._broken_bound())

    def _learn(self, frame: Frame, result: Result, reference: np.ndarray) -> None:
        known = self._scenes.count
        scene = self._scenes.number(signature(reference))
        seen = Observation.of(scene, conditions(frame, result), result, reference, _PIXELS_PER_SCENE)
        is_new, earned = scene == known, self.standing.earned
        given_applies = (
            self._given and not self.standing.overruled and not self._given.outside(seen.conditions)
        )
        tested = self._given if given_applies else earned
        missed = tested is not None and seen.mae > tested.error.bound(seen.conditions)
        if tested:
            self._audit_misses.append(missed)
        if not missed:
            self._latest_conditions.append(seen.conditions)
        if is_new:
            self._observations.append(seen)
            if tested:
                self._scene_misses.append(missed)
            if earned:
                step = _LEVEL_STEP * ((seen.mae > earned.error.bound(seen.conditions)) - (1 - BOUND_LEVEL))
                self._level = float(np.clip(self._level + step, _LOWEST_LEVEL, 1))
        if sum(self._scene_misses) >= _MISSES_TO_RESTART:
            self._start_again(overruled=self.standing.overruled or tested is self._given)
        self._change(scenes=self._scenes.count, earned=self._fit())

    def _start_again(self, overruled: bool) -> None:
        """Scene after scene breaks the bound, so what was learnt describes something that is no more."""
        self._scenes, self._level = Scenes(REMEMBERED_SCENES), BOUND_LEVEL
        for record in (self._observations, self._latest_conditions, self._audit_misses, self._scene_misses):
            record.clear()
        self._change(overruled=overruled, restarted=True)

    def _broken_bound(self) -> Reason | None:
        if (misses := sum(self._audit_misses)) < _MISSES_TO_SUSPEND:
            return None
        return Reason(
            BOUND_BROKEN,
            f"The measured error broke its bound in {misses} of the last {len(self._audit_misses)} audits. "
            "Compare with the DAS image, and keep moving the probe.",
        )

    def _fit(self) -> SourceCalibration | None:
        observations = list(self._observations)
        if len(observations) < FEWEST_SCENES:
            return None
        settled = observations[: max(len(observations) - _WAITING_SCENES, FEWEST_SCENES)]
        tolerance = self._given.tolerance if self._given else default_tolerance(settled)
        try:
            fitted = fit_source(settled, tolerance, self._level)
        except InputError:  # Pictures that are nearly all black, whose MWUR says nothing.
            return None
        ranges = ranges_of([*(each.conditions for each in observations), *self._latest_conditions])
        return fitted.model_copy(update={"ranges": _widened(ranges)})

    def _change(self, **fields: object) -> None:
        self.standing = self.standing.model_copy(update=fields)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Numbers for JSON, and arrays. The pixels' errors come without their places."""
        values = {
            "standing": self.standing.model_dump(mode="json"),
            "measured_s": self.measured_s,
            "level": self._level,
            "passes": self._passes,
            "audit_misses": list(self._audit_misses),
            "scene_misses": list(self._scene_misses),
            "latest_conditions": list(self._latest_conditions),
            "observations": [
                [each.scene, each.conditions, each.mae, each.das_mae, each.flat_mae]
                for each in self._observations
            ],
        }
        pixels = np.array([[each.pixel_error, each.pixel_spread] for each in self._observations], np.float32)
        return values, {"signatures": self._scenes.signatures, "pixels": pixels}

    @classmethod
    def restored(
        cls, bundle: Bundle, source: str | None, values: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> Self:
        account = cls(bundle, source)
        account.standing = Standing.model_validate(values["standing"])
        account.measured_s, account._level, account._passes = (
            values["measured_s"],
            values["level"],
            values["passes"],
        )
        account._scenes.signatures, account._scenes.count = arrays["signatures"], account.standing.scenes
        account._observations.extend(
            Observation(*numbers, *pixels)
            for numbers, pixels in zip(values["observations"], arrays["pixels"], strict=True)
        )
        account._latest_conditions.extend(values["latest_conditions"])
        account._audit_misses.extend(values["audit_misses"])
        account._scene_misses.extend(values["scene_misses"])
        if (
            account.standing.bundle != bundle.name
        ):  # The same network, with a calibration that has not been tested.
            account._change(bundle=bundle.name, overruled=False)
        return account


def _widened(ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    margins = {name: _SCORE_MARGIN_OF_RANGE * np.ptp(ranges[name]).item() for name in SCORES_WITH_A_RANGE}
    margins |= {name: _SPEED_MARGIN * ranges[name][1] for name in ("sound_speed_m_s", "pitch_wavelengths")}
    depth_margin = _DEPTH_MARGIN * ranges["farthest_depth_wavelengths"][1]
    margins |= dict.fromkeys(("nearest_depth_wavelengths", "farthest_depth_wavelengths"), depth_margin)
    return {
        name: (low - margins.get(name, 0), high + margins.get(name, 0))
        for name, (low, high) in ranges.items()
    }
