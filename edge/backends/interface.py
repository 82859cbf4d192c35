"""What every backend offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32, Shaped

from ..choices import Precision
from ..front_ends.plan import FrontEndPlan


@dataclass(frozen=True, eq=False)
class NetworkOutputs:
    """The arrays belong to the caller: no backend writes to them again."""

    image: Float32[np.ndarray, "depth width"]
    probability: Float32[np.ndarray, "depth width"]
    spread: Float32[np.ndarray, "depth width"]
    conservative_mask: Bool[np.ndarray, "depth width"]
    das: Float32[np.ndarray, "depth width"]


class Backend(ABC):
    """Front end and network on one kind of hardware. It takes one frame at a time, from any thread."""

    name: str
    precision: Precision

    @abstractmethod
    def run(
        self, plan: FrontEndPlan, samples: Shaped[np.ndarray, "samples elements"], frame_id: int | None
    ) -> NetworkOutputs:
        """`samples` are the scanner's own. Fresh masks follow from `frame_id`; None means the fixed ones."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> "Backend":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
