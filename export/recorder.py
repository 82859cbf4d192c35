"""The state of a trace, and the table of the PyTorch operators that it can translate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..edge.graph.network import Graph, Operand, integers

# A translation takes the recorder and the operator's arguments, and returns the name of each result.
Translation = Callable[..., str | Sequence[str]]
OPERATORS: dict[str, Translation] = {}


class Unsupported(Exception):
    """Says what the layer uses that has no translation."""


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return register


class Recorder:
    """A tensor that does not follow from the input or a mask is a constant. Every float becomes float32."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._names: dict[int, tuple[Tensor, str]] = {}  # Holding the tensor keeps its id from being reused.
        self.operator: Any = None
        self.shape: tuple[int, ...] = ()
        """Of the first result of the operator that is being translated."""
        self.is_boolean = False

    def knows(self, value: Any) -> bool:
        return id(value) in self._names

    def remember(self, tensor: Tensor, name: str) -> None:
        self._names[id(tensor)] = (tensor, name)

    def record(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        results = [result] if isinstance(result, Tensor) else list(result)
        name = operator.overloadpacket.__name__
        # A single number keeps one axis, along which it will differ between passes.
        self.operator, self.shape = operator, tuple(results[0].shape) or (1,)
        self.is_boolean = results[0].dtype == torch.bool
        translated = self.is_boolean or results[0].is_floating_point()
        names = OPERATORS[name](self, *args, **kwargs) if translated else []
        names = [names] if isinstance(names, str) else list(names)
        for index, tensor in enumerate(results):
            # A result with no translation, such as a pooling's indices, is refused only if it is used.
            self.remember(
                tensor, names[index] if index < len(names) else f"?a {tensor.dtype} result of {name}"
            )

    def operand(self, value: Tensor | float, *, boolean: bool = False) -> str:
        if not self.knows(value):
            return self.graph.name_of(self.constant(value).astype(np.bool_ if boolean else np.float32))
        tensor, name = self._names[id(value)]
        if name.startswith("?"):
            raise Unsupported(name[1:])
        name = name if tensor.ndim else self.reshaped(name, [1] * len(self.shape))
        if (self.graph.dtype(name) == np.bool_) != boolean:
            return self.graph.cast(name, np.bool_ if boolean else np.float32)
        return name

    def constant(self, value: Tensor | float) -> np.ndarray:
        if self.knows(value):
            raise Unsupported(
                f"{self.operator.overloadpacket.__name__} with weights that depend on the input"
            )
        return torch.as_tensor(value).detach().to(torch.float32).numpy().copy()

    def emit(self, op: str, *operands: Tensor | Operand | float, **attributes: Any) -> str:
        """A node with the shape of the operator's result, unless `shape` gives another."""
        names = [each if isinstance(each, str | np.ndarray) else self.operand(each) for each in operands]
        attributes.setdefault("shape", self.shape)
        return self.graph.add(op, *names, **attributes)

    def slice(self, name: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        shape = list(self.graph.shapes[name])
        shape[axis] = len(range(start, stop, step))
        bounds = (integers([each]) for each in (start, stop, axis, step))
        return self.graph.add("Slice", name, *bounds, shape=shape)

    def reduce(self, op: str, name: str, axes: Sequence[int] | int | None) -> str:
        """Keeps the reduced axes. One of length 1, as the batch is, stays untouched."""
        shape = self.graph.shapes[name]
        listed = [axes] if isinstance(axes, int) else axes or range(len(shape))
        axes = [axis % len(shape) for axis in listed if shape and shape[axis] > 1]
        reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return self.graph.add(op, name, integers(axes), keepdims=1, shape=reduced) if axes else name

    def reshaped(self, name: str, shape: Sequence[int] | None = None) -> str:
        shape = self.shape if shape is None else tuple(shape)
        return name if self.graph.shapes[name] == shape else self.graph.reshape(name, shape)
