"""One frame to one result, for the daemon, replay, calibration and Python users alike."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .acquisition import Frame
from .audits.standing import Standing
from .backends import open_backend
from .bundle import Bundle
from .checks.faults import rf_faults
from .checks.measures import measure
from .checks.reductions import reduce_frame
from .checks.repeats import FROZEN, is_repeat
from .choices import BackendName, MaskMode, Precision
from .errors import FrameRejected
from .front_ends.levels import require_usable
from .front_ends.plan import plan_front_end
from .parity import reproduce_known_frames
from .result import Reason, Result
from .uncertainty import MASK_THRESHOLD, scores
from .verdict import judged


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

    def reconstruct(
        self, frame: Frame, previous: Frame | Sequence[Frame] | None = None, standing: Standing | None = None
    ) -> Result:
        """`previous` is what was received before, by which a frozen stream is told; `standing` is a Ledger's."""
        rejected = Result(
            frame.frame_id, frame.timestamp_ns, "rejected", (), self.backend.name, self.bundle.name
        )
        earlier = [previous] if isinstance(previous, Frame) else previous or ()
        try:
            return self._reconstruct(frame, earlier, standing, rejected)
        except FrameRejected as rejection:
            return replace(rejected, reasons=(Reason(rejection.code, str(rejection)),))

    def _reconstruct(
        self, frame: Frame, earlier: Sequence[Frame], standing: Standing | None, named: Result
    ) -> Result:
        samples = frame.samples
        plan = plan_front_end(
            self.bundle.manifest.front_end, frame.acquisition, samples.shape, np.iscomplexobj(samples)
        )
        conditioned = require_usable(samples)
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
        if is_repeat(frame, earlier):
            faults.insert(0, FROZEN)
        return judged(result, frame, faults, self.bundle.calibration, standing)

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Reconstructor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
