"""One frame to one result, for the daemon, replay, calibration and Python users alike."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from .acquisition import Frame
from .backends import open_backend
from .bundle import Bundle
from .checks.faults import is_repeat, rf_faults
from .checks.measures import measure
from .checks.reductions import reduce_frame
from .choices import BackendName, MaskMode, Precision
from .errors import FrameRejected
from .front_ends.levels import condition, single_precision
from .front_ends.plan import plan_front_end
from .parity import reproduce_known_frames
from .result import Reason, Result
from .uncertainty import MASK_THRESHOLD, scores
from .verdict import judged

# Sums of larger samples overflow single precision.
_LARGEST = 1e30
_FROZEN = Reason(
    "frozen_stream", "This frame has the same bytes as the one before. Check that the scanner is acquiring."
)


class Reconstructor:
    """Remembers nothing between frames. It exists only once its backend has reproduced the bundle's known frames."""

    def __init__(
        self,
        bundle: Bundle | Path | str | None = None,
        *,
        backend: BackendName = "auto",
        precision: Precision | None = None,
        masks: MaskMode = "fixed",
        threads: int | None = None,
    ) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
        self.backend = open_backend(self.bundle, backend, threads=threads, precision=precision, masks=masks)
        self._fresh_masks = masks == "fresh"
        try:
            reproduce_known_frames(self.bundle, self.backend)
            # Loads the compiled checks, which the first live frame would otherwise wait for.
            self.reconstruct(self.bundle.known_frames()[0].frame)
        except BaseException:
            self.close()
            raise

    def reconstruct(self, frame: Frame, previous: Frame | None = None) -> Result:
        """`previous` is the frame received before this one, by which a frozen stream is told."""
        rejected = Result(
            frame.frame_id, frame.timestamp_ns, "rejected", (), self.backend.name, self.bundle.name
        )
        try:
            return self._reconstruct(frame, previous, rejected)
        except FrameRejected as rejection:
            return replace(rejected, reasons=(Reason(rejection.code, str(rejection)),))

    def _reconstruct(self, frame: Frame, previous: Frame | None, named: Result) -> Result:
        samples = frame.samples
        plan = plan_front_end(
            self.bundle.manifest.front_end, frame.acquisition, samples.shape, np.iscomplexobj(samples)
        )
        conditioned = _usable(samples)
        measures = measure(reduce_frame(conditioned, frame.acquisition, plan.z_m))
        outputs = self.backend.run(plan, samples, frame.frame_id if self._fresh_masks else None)
        summary = scores(outputs.probability, outputs.spread, outputs.conservative_mask)
        if not np.isfinite([*summary, outputs.image.sum(), outputs.probability.sum()]).all():
            raise FrameRejected(
                "non_finite_output",
                "The network overflowed on this frame. Check the samples' level against its training data.",
            )
        result = replace(
            named,
            x_m=plan.x_m,
            z_m=plan.z_m,
            **summary._asdict(),
            snr_db=measures.snr_db,
            coherence=measures.coherence,
            echo_frequency_ratio=measures.center_ratio,
            image=outputs.image,
            das=outputs.das,
            mask=(outputs.probability > MASK_THRESHOLD).view(np.uint8),
            conservative_mask=outputs.conservative_mask.view(np.uint8),
            probability=outputs.probability,
            uncertainty=outputs.spread,
        )
        faults = rf_faults(measures, frame.acquisition)
        if is_repeat(frame, previous):
            faults.insert(0, _FROZEN)
        return judged(result, frame, faults, self.bundle.calibration)

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Reconstructor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _usable(samples: np.ndarray) -> np.ndarray:
    """The conditioned samples, unless there is nothing to make a picture of."""
    if samples.dtype.kind in "fc":
        with np.errstate(over="ignore"):
            values = single_precision(samples).view(np.float32)
        if not -_LARGEST < values.min() <= values.max() < _LARGEST:
            raise FrameRejected(
                "non_finite",
                f"The frame holds NaN, infinite or absurd (over {_LARGEST:g}) samples. Check the sender's dtype.",
            )
    conditioned = condition(samples)
    if not conditioned[len(conditioned) // 2].any() and not conditioned.any():
        raise FrameRejected(
            "blank", "Every element holds one constant value. Check that the scanner is acquiring."
        )
    return conditioned
