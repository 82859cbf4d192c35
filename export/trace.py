"""Records one eager pass of a network as a graph, operator by operator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..edge.errors import InputError
from ..edge.graph.network import INPUT, Graph
from ..edge.graph.passes import PASS_OUTPUTS
from ..edge.masks import mask_name
from . import layers, tensor_operators  # noqa: F401  (they fill OPERATORS)
from .network import Member
from .recorder import OPERATORS, Recorder, Unsupported
from .stages import in_words

_ADVICE = {
    "_local_scalar_dense": "turns a tensor into a Python number, as `if`, `float()` and `.item()` do, and a "
    "graph has no branches. Keep it a tensor, with torch.where or clamp",
    "random": "draws random numbers in another way than nn.Dropout or nn.Dropout2d. Remove that",
}


class _Tracer(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.layer: Callable[[], str] = str
        self._decompositions: Any = torch.export.default_decompositions().materialize()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise InputError(f"{in_words(self.layer())} {_ADVICE['random']} ({name}).")
        if not any(map(self.recorder.knows, tree_leaves((args, kwargs)))) or name in layers.SHAPE_ONLY:
            return func(*args, **kwargs)
        try:
            if name in OPERATORS:
                result = func(*args, **kwargs)
                self.recorder.record(func, args, kwargs, result)
                return result
            with self:  # PyTorch can write most other operators in terms of those that we know.
                result = self._decompositions.get(func, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
            raise Unsupported(name)
        except Unsupported as what:
            lacking = f"uses {what}, which we cannot run in TensorRT. docs/export.md lists what we can"
            raise InputError(f"{in_words(self.layer())} {_ADVICE.get(name, lacking)}.") from None


def trace(member: Member) -> Graph:
    """The network at batch 1, as written, with a mask input in place of each dropout."""
    graph = Graph(outputs=list(PASS_OUTPUTS))
    recorder = Recorder(graph)
    values = member.example
    recorder.remember(values, graph.add_input(INPUT, values.shape))
    masks = [torch.ones(1, *dropout.shape) for dropout in member.dropouts]
    for index, mask in enumerate(masks):
        recorder.remember(
            mask, graph.cast(graph.add_input(mask_name(index), mask.shape, np.uint8), np.float32)
        )
    tracer = _Tracer(recorder)
    tracer.layer = lambda: member.layer()

    with tracer:  # Functionalising turns writes in place, also through views, into plain operators.
        outputs = torch.func.functionalize(member)(values, *masks)
    for name, output in zip(PASS_OUTPUTS, outputs, strict=True):
        graph.add("Identity", recorder.operand(output), output=name)
    return graph.pruned()
