"""What a bundle says about its front end."""

from typing import Any

from pydantic import Field, model_validator

from ..acquisition import Acquisition, Frame
from ..choices import FrontEndKind
from ..schema import Schema

IMAGE_SHAPE = (256, 128)
DYNAMIC_RANGE_DB = 60.0
FOR_ONE_PROBE = ("iq", "rf")


class TrainedAcquisition(Schema):
    """The only probe and time axis that an `iq` or `rf` network knows. `depth_m` is its image's extent."""

    HASHED_IN_VERSION_1 = ("acquisition", "samples", "elements")

    acquisition: Acquisition
    samples: int = Field(gt=1)
    elements: int = Field(gt=1)


class FrontEndSpec(Schema):
    HASHED_IN_VERSION_1 = ("kind", "image_shape", "dynamic_range_db", "trained_on", "one_way")

    kind: FrontEndKind
    image_shape: tuple[int, int] = IMAGE_SHAPE
    """Depth and width of the network's outputs, and of `das`."""
    dynamic_range_db: float = Field(default=DYNAMIC_RANGE_DB, gt=0)
    trained_on: TrainedAcquisition | None = None
    one_way: bool = False
    """A network for photoacoustic frames. `iq` and `rf` know that from `trained_on`."""

    @model_validator(mode="after")
    def _knows_its_probe(self) -> "FrontEndSpec":
        if (self.kind in FOR_ONE_PROBE) == (self.trained_on is None):
            raise ValueError("`iq` and `rf` need trained_on, and the others take none")
        return self

    @classmethod
    def like(cls, frame: Frame, kind: FrontEndKind, **settings: Any) -> "FrontEndSpec":
        """The front end of a network that is trained on frames like this one."""
        if kind in FOR_ONE_PROBE:
            samples, elements = frame.samples.shape
            own = {"trained_on": {"acquisition": frame.acquisition, "samples": samples, "elements": elements}}
        else:
            own = {"one_way": frame.acquisition.one_way}
        return cls.parse({"kind": kind, **own, **settings}, "the front end")

    @property
    def takes_one_way(self) -> bool:
        return self.trained_on.acquisition.one_way if self.trained_on else self.one_way
