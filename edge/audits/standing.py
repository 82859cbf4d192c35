"""What audits have shown of one probe, as far as the verdict on its next frame needs it."""

from ..acquisition import Frame
from ..calibration import SourceCalibration
from ..result import Reason
from ..schema import Schema

OUT_OF_FOCUS, BOUND_BROKEN, AUDITS_STOPPED = "out_of_focus", "bound_broken", "audits_stopped"
LAPSE_S = 60.0

Probe = tuple[str | None, int, str, str]


def probe_of(frame: Frame) -> Probe:
    """What one probe earned says nothing of another under the same source. Depth and speed are no part of it."""
    settings = frame.acquisition
    return (
        frame.source,
        frame.samples.shape[-1],
        f"{settings.center_frequency_hz:.3g}",
        f"{settings.pitch_m:.3g}",
    )


class Standing(Schema):
    """A recording keeps it beside each frame, so that replay need not know what came before, or when."""

    bundle: str
    scenes: int = 0
    earned: SourceCalibration | None = None
    lapsed: bool = False
    overruled: bool = False
    """The bundle's own calibration of this source has failed its audits."""
    restarted: bool = False
    """What was learnt or given before has been broken, and dropped."""
    objection: Reason | None = None
    """Stands against every frame until audits pass again."""

    def after(self, silent_s: float) -> "Standing":
        """As it is when the last audit that measured an error lies so far back."""
        return self.model_copy(update={"lapsed": True}) if silent_s > LAPSE_S and self.earned else self
