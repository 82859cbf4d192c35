"""Many passes of a graph at once, as a GPU runs them.

A tensor of shape [n, ...] in one pass has [passes * n, ...] here, with one pass after another. An operator
that leaves the first axis alone needs no change. Any other gets the passes on an axis of their own, and one
for which we have no rule is repeated for each pass.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .canonical import DEFAULT_AXIS
from .network import CONVOLUTIONS, Graph, Node, Operand, Shape, integers

_ELEMENT_WISE = {
    *("Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil", "Celu", "Cos"),
    *("Cosh", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Greater", "GreaterOrEqual", "HardSigmoid"),
    *("HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Min"),
    *("Mod", "Mul", "Neg", "Not", "Or", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu"),
    *("Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Tan", "Tanh", "Where", "Xor"),
}
_BY_SAMPLE = {
    *CONVOLUTIONS,
    *("AveragePool", "DepthToSpace", "GridSample", "InstanceNormalization", "MaxPool", "SpaceToDepth"),
}
# Of all other operators, only the first input is data, and the rest are weights or settings.
_ONLY_DATA = {"Concat", "GatherElements", "GridSample", "ScatterElements"}


def batched(graph: Graph, passes: int, varying: set[str]) -> Graph:
    """`graph` is one pass, and `varying` names the tensors that are to differ between the passes."""
    batcher = _Batcher(graph, passes, varying)
    for node in graph.nodes:
        if node.output in varying:
            batcher.add(node)
        else:
            batcher.new.nodes.append(node)
    return batcher.new.pruned()


class _Batcher:
    def __init__(self, one: Graph, passes: int, varying: set[str]) -> None:
        self.one, self.passes, self.varying, self.new = one, passes, varying, one.emptied()
        for name in varying:
            first, *rest = one.shapes[name] or (1,)
            self.new.shapes[name] = (passes * first, *rest)

    def add(self, node: Node) -> None:
        one, op, (source, *others) = self.one, node.op, node.inputs
        data = node.inputs if op in _ONLY_DATA else (source,)
        rest, shape = node.inputs[len(data) :], one.shapes[node.output]
        if op == "Reshape":
            self.new.reshape(source, self.new.shapes[node.output], node.output)
        elif op == "Expand":
            sizes = integers((self.passes, *shape))
            self._apart(node, self._stacked(source, len(shape)), sizes)
        elif op in _ELEMENT_WISE or (op == "MatMul" and all(len(one.shapes[x]) > 1 for x in node.inputs)):
            self._broadcasting(node)
        elif op in ("GatherND", "ScatterND") and self._has_fixed_places(node):
            places = one.constants[others[0]].copy()
            places[..., 0] %= one.shapes[source][0]
            step = np.zeros(places.shape[-1], places.dtype)
            step[0] = one.shapes[source][0]
            places = np.concatenate([places + index * step for index in range(self.passes)])
            self._together(node, self._repeated(source), places, *map(self._repeated, others[1:]))
        elif self.varying.intersection(rest) or node.is_later_result:
            self._one_by_one(node)
        elif self._spares_first_axis(node) and len({one.shapes[name][0] for name in data}) == 1:
            self._together(node, *map(self._repeated, data), *rest)
        elif op == "Transpose":
            self._apart(
                node, self._stacked(source), perm=[0, *(axis + 1 for axis in node.attributes["perm"])]
            )
        elif op in DEFAULT_AXIS:
            stacked = (self._stacked(self._repeated(name), like=name) for name in data)
            self._apart(node, *stacked, *rest, axis=node.attributes["axis"] + 1)
        elif (index := self._axes_input(node)) is not None:
            operands = [self._stacked(source), *others]
            operands[index] = self.new.name_of(one.constants[node.inputs[index]] + 1)
            self._apart(node, *operands)
        else:
            self._one_by_one(node)

    def _axes_input(self, node: Node) -> int | None:
        index = 3 if node.op == "Slice" else 1
        has_axes = node.op == "Slice" or node.op.startswith("Reduce")
        return index if has_axes and all(name in self.one.constants for name in node.inputs[1:]) else None

    def _has_fixed_places(self, node: Node) -> bool:
        places = self.one.constants.get(node.inputs[1])
        return places is not None and places.ndim > 1 and not node.attributes.get("batch_dims")

    def _spares_first_axis(self, node: Node) -> bool:
        constants, inputs = self.one.constants, node.inputs
        if node.op in DEFAULT_AXIS:
            return node.attributes["axis"] > 0
        if (index := self._axes_input(node)) is not None:
            return 0 not in constants[inputs[index]]
        match node.op:
            case "Transpose":
                return node.attributes["perm"][0] == 0
            case "Pad":
                return inputs[1] in constants and not constants[inputs[1]].reshape(2, -1)[:, 0].any()
            case "Resize":
                return not any(inputs[3:]) and inputs[2] in constants and constants[inputs[2]][0] == 1
            case "CumSum":
                return inputs[1] in constants and bool(constants[inputs[1]] % len(self.one.shapes[inputs[0]]))
        return node.op in _BY_SAMPLE

    def _broadcasting(self, node: Node) -> None:
        shape = self.one.shapes[node.output]

        def lines_up(name: str) -> bool:
            own = self.one.shapes[name]
            if name in self.varying:
                return len(own) == len(shape) and own[:1] == shape[:1]
            return len(own) < len(shape) or own[:1] in ((), (1,))

        # The first axis of a plain matrix on the right is the one that is summed over.
        is_plain_product = node.op == "MatMul" and len(shape) == 2
        if node.inputs[1] not in self.varying if is_plain_product else all(map(lines_up, node.inputs)):
            self._together(node, *node.inputs)
        else:
            self._apart(
                node, *(self._stacked(x, len(shape)) if x in self.varying else x for x in node.inputs)
            )

    def _stacked(self, name: str, rank: int = 0, like: str | None = None) -> str:
        """[passes, ...], with at least `rank` axes after the first."""
        shape = self.one.shapes[like or name]
        return self._reshaped(name, (self.passes, *[1] * (rank - len(shape)), *shape))

    def _repeated(self, name: str) -> str:
        if name in self.varying:
            return name
        first, *rest = self.one.shapes[name] or (1,)
        shape = (self.passes, *rest) if first == 1 else (self.passes, first, *rest)
        copies = self.new.add("Expand", name, integers(shape), shape=shape, dtype=self.one.dtype(name))
        return self._reshaped(copies, (self.passes * first, *rest))

    def _reshaped(self, name: str, shape: Shape) -> str:
        return name if self.new.shapes[name] == shape else self.new.reshape(name, shape)

    def _like(self, node: Node, operands: tuple[Operand, ...], shape: Shape, **changes: Any) -> str:
        dtype = self.one.dtype(node.output)
        return self.new.add(node.op, *operands, shape=shape, dtype=dtype, **node.attributes | changes)

    def _together(self, node: Node, *operands: Operand) -> None:
        self.new.nodes.append(replace(node, inputs=tuple(map(self.new.name_of, operands))))

    def _apart(self, node: Node, *operands: Operand, **changes: Any) -> None:
        stacked = self._like(node, operands, (self.passes, *self.one.shapes[node.output]), **changes)
        self.new.reshape(stacked, self.new.shapes[node.output], node.output)

    def _one_by_one(self, node: Node) -> None:
        def of_pass(name: str, index: int) -> str:
            shape = self.one.shapes[name]
            rows = shape[0] if shape else 1
            return self._reshaped(self.new.slice(name, 0, index * rows, (index + 1) * rows), shape)

        shape, results = self.one.shapes[node.output], []
        for index in range(self.passes):
            operands = tuple(of_pass(name, index) if name in self.varying else name for name in node.inputs)
            results.append(self._reshaped(self._like(node, operands, shape), shape or (1,)))
        merged, dtype = self.new.shapes[node.output], self.one.dtype(node.output)
        self.new.add("Concat", *results, axis=0, shape=merged, dtype=dtype, output=node.output)
