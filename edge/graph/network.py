"""A network as a list of ONNX operators with fixed shapes, in a form that is easy to rewrite."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 19
INPUT = "input"
CONVOLUTIONS = ("Conv", "ConvTranspose")
RESULT = "result"
"""Our own attribute, for an operator with several results: which one a node gives, and how many there are."""
Shape = tuple[int, ...]
Operand = str | np.ndarray


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    """An ONNX operator, or `domain:Operator`."""
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]

    @property
    def is_later_result(self) -> bool:
        return self.attributes.get(RESULT, (0,))[0] > 0


@dataclass(eq=False)
class Graph:
    """Nodes stand in the order in which they run."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    dtypes: dict[str, np.dtype] = field(default_factory=dict)
    """Of the tensors that are not float32. Only inputs and outputs must be listed."""

    def copy(self) -> "Graph":
        return Graph(*(type(part)(part) for part in vars(self).values()))

    def emptied(self) -> "Graph":
        """A copy without nodes: a rewrite walks the old graph, and keeps or replaces each node here."""
        return replace(self.copy(), nodes=[])

    def dtype(self, name: str) -> np.dtype:
        if name in self.constants:
            return self.constants[name].dtype
        return self.dtypes.get(name, np.dtype(np.float32))

    def is_layer(self, node: Node) -> bool:
        """Whether it is a 2-D convolution with fixed weights, the kind that the rewrites work on."""
        is_fixed = all(name in self.constants for name in node.inputs[1:])
        return node.op in CONVOLUTIONS and len(self.shapes[node.output]) == 4 and is_fixed

    def add_input(self, name: str, shape: Sequence[int], dtype: Any = np.float32) -> str:
        self.inputs.append(name)
        self.shapes[name], self.dtypes[name] = tuple(shape), np.dtype(dtype)
        return name

    def name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        name = self._unused_name("constant")
        self.constants[name], self.shapes[name] = np.asarray(operand), operand.shape
        return name

    def add(
        self,
        op: str,
        *operands: Operand,
        shape: Sequence[int] | None = None,
        output: str | None = None,
        dtype: Any = None,
        **attributes: Any,
    ) -> str:
        """Append a node and return its output, by default of the first operand's shape."""
        inputs = tuple(map(self.name_of, operands))
        output = output or self._unused_name(op.rpartition(":")[2])
        self.shapes[output] = self.shapes[inputs[0]] if shape is None else tuple(map(int, shape))
        if dtype is not None:
            self.dtypes[output] = np.dtype(dtype)
        self.nodes.append(Node(op, inputs, output, attributes))
        return output

    def cast(self, name: str, dtype: Any, output: str | None = None) -> str:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.add("Cast", name, to=to, dtype=dtype, output=output)

    def reshape(self, name: str, shape: Sequence[int], output: str | None = None) -> str:
        return self.add("Reshape", name, integers(shape), shape=shape, output=output, dtype=self.dtype(name))

    def transpose(self, name: str, order: Sequence[int], output: str | None = None) -> str:
        shape = [self.shapes[name][axis] for axis in order]
        return self.add(
            "Transpose", name, perm=list(order), shape=shape, output=output, dtype=self.dtype(name)
        )

    def slice(self, name: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        shape = list(self.shapes[name])
        shape[axis] = len(range(start, stop, step))
        bounds = (integers([each]) for each in (start, stop, axis, step))
        return self.add("Slice", name, *bounds, shape=shape, dtype=self.dtype(name))

    def _unused_name(self, stem: str) -> str:
        number = len(self.shapes)
        while f"{stem}_{number}" in self.shapes:
            number += 1
        return f"{stem}_{number}"

    def producers(self) -> dict[str, Node]:
        return {node.output: node for node in self.nodes}

    def uses(self) -> Counter[str]:
        return Counter([*self.outputs, *(name for node in self.nodes for name in node.inputs)])

    def reached_from(self, names: Iterable[str]) -> set[str]:
        reached = set(names)
        for node in self.nodes:
            if reached.intersection(node.inputs):
                reached.add(node.output)
        return reached

    def pruned(self) -> "Graph":
        """Without the nodes and constants that no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.output in needed and node.output not in self.inputs:
                needed.update(node.inputs)
                nodes.append(node)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return replace(self.copy(), nodes=nodes[::-1], constants=constants)

    def to_onnx(self, *, with_shapes: bool = False) -> bytes:
        def describe(name: str) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(self.dtype(name))
            return helper.make_tensor_value_info(name, kind, self.shapes[name])

        nodes = []
        for node in self.nodes:
            domain, _, op = node.op.rpartition(":")
            attributes = dict(node.attributes)
            index, count = attributes.pop(RESULT, (0, 1))
            outputs = [
                node.output if each == index else f"{node.output}_unused_{each}" for each in range(count)
            ]
            nodes.append(helper.make_node(op, node.inputs, outputs, node.output, domain=domain, **attributes))
        inner = [node.output for node in self.nodes if with_shapes and node.output not in self.outputs]
        graph = helper.make_graph(
            nodes,
            "sonoedge",
            list(map(describe, self.inputs)),
            list(map(describe, self.outputs)),
            [numpy_helper.from_array(value, name) for name, value in self.constants.items()],
            value_info=list(map(describe, inner)),
        )
        domains = sorted({"", *(node.domain for node in nodes)})
        opsets = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()

    @classmethod
    def from_onnx(cls, content: bytes) -> "Graph":
        """The inverse of `to_onnx(with_shapes=True)`."""
        stored = onnx.ModelProto.FromString(content).graph
        graph = cls([each.name for each in stored.input], [each.name for each in stored.output])
        for each in (*stored.input, *stored.output, *stored.value_info):
            tensor = each.type.tensor_type
            graph.shapes[each.name] = tuple(axis.dim_value for axis in tensor.shape.dim)
            graph.dtypes[each.name] = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        for each in stored.initializer:
            graph.constants[each.name] = value = numpy_helper.to_array(each)
            graph.shapes[each.name], graph.dtypes[each.name] = value.shape, value.dtype
        for node in stored.node:
            values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            attributes = {key: v.decode() if isinstance(v, bytes) else v for key, v in values.items()}
            for index, output in enumerate(node.output):
                if output in graph.shapes:
                    which = {RESULT: (index, len(node.output))} if len(node.output) > 1 else {}
                    graph.nodes.append(Node(node.op_type, tuple(node.input), output, attributes | which))
        return graph


def integers(values: Iterable[int]) -> np.ndarray:
    return np.array(list(values), np.int64)


def scalar(value: float) -> np.ndarray:
    return np.array(value, np.float32)
