"""What a bundle says about its front end."""

from pydantic import Field, model_validator

from ..acquisition import Acquisition
from ..choices import FrontEndKind
from ..schema import Schema

IMAGE_SHAPE = (256, 128)
DYNAMIC_RANGE_DB = 60.0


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
    """A `focused` network for photoacoustic frames. The others know that from `trained_on`."""

    @model_validator(mode="after")
    def _knows_its_probe(self) -> "FrontEndSpec":
        if (self.kind == "focused") != (self.trained_on is None):
            raise ValueError("`iq` and `rf` need trained_on, and `focused` takes none")
        return self

    @property
    def takes_one_way(self) -> bool:
        return self.trained_on.acquisition.one_way if self.trained_on else self.one_way
