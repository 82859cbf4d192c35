"""All the models of a network, of which there is usually one, and how they share the passes."""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float32

from ..edge.errors import InputError
from ..edge.graph.members import side_by_side
from ..edge.graph.network import Graph
from ..edge.masks import Dropout
from .network import Member, Network
from .trace import trace

_USUAL_PASSES = 10


class Ensemble:
    def __init__(self, network: Network, example: np.ndarray) -> None:
        self.network, self.members = network, [Member(network, model, example) for model in network.models]
        if len({member.output_shape for member in self.members}) > 1:
            raise InputError("the members of the ensemble make images of different sizes.")
        self.require_spread()

    def require_spread(self) -> None:
        if len(self.members) == 1 and not self.dropouts:
            raise InputError(
                f"{type(self.network.models[0]).__name__} runs no dropout that reaches its outputs, so its passes "
                "would not differ. If its dropout layers were built with rate 0, give the rate with --dropout. "
                "An ONNX file must be exported with its dropouts in training mode. Or give an ensemble."
            )

    @property
    def dropouts(self) -> tuple[Dropout, ...]:
        if len(self.members) == 1:
            return self.members[0].dropouts
        return tuple(
            each.model_copy(update={"layer": f"{each.layer} of member {number}"})
            for number, member in enumerate(self.members, 1)
            for each in member.dropouts
        )

    def passes(self, wanted: int | None) -> int:
        """Every member gets as many, since the mean would otherwise lean towards the first ones."""
        count = len(self.members)
        if wanted is None:
            return count * math.ceil(_USUAL_PASSES / count) if self.dropouts else count
        return wanted

    def traced(self) -> Graph:
        """One pass of each member. Afterwards `dropouts` holds only those that reach an output."""
        graph = side_by_side([trace(member) for member in self.members])
        self.require_spread()
        return graph

    def samples(
        self, network_input: np.ndarray, masks: Mapping[str, np.ndarray]
    ) -> Float32[np.ndarray, "2 passes depth width"]:
        """Images and probabilities in eager PyTorch, the members taking turns. Without masks, in eval mode."""
        values, passes = torch.from_numpy(network_input)[None], []
        for one_round in zip(*masks.values(), strict=True) if masks else [()]:
            waiting = (torch.from_numpy(mask)[None].float() for mask in one_round)
            for member in self.members:
                passes.append(torch.cat(member(values, *islice(waiting, len(member.dropouts)))))
        return torch.stack(passes, dim=1).numpy()
