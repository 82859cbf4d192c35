"""float32 in ONNX Runtime's NCHWc layout: [channels / block, height, width, block]."""

from functools import cache

import numpy as np

from ...graph.network import INPUT, RESULT, Graph, Node, integers
from .lowering import Convolution, Kernel, Layout, Lowering
from .session import session

_NCHWC = "com.microsoft.nchwc:"
_ELEMENT_WISE = ("Relu", "LeakyRelu", "Elu", "Add", "Sub", "Mul")


@cache
def channel_block() -> int | None:
    """The channels in one vector register, or None where ONNX Runtime has no blocked kernels."""
    graph = Graph()
    packed = graph.add(_NCHWC + "ReorderInput", graph.add_input(INPUT, (1, 4, 1, 1)))
    graph.outputs = [graph.add("Size", packed, shape=(), dtype=np.int64)]
    try:
        (size,) = session(graph, 1).run(None, {INPUT: np.zeros((1, 4, 1, 1), np.float32)})
    except Exception:  # ONNX Runtime's errors share no other base.
        return None
    return block if (block := int(np.asarray(size))) > 4 else None


class Blocked(Layout):
    def __init__(self, lowering: Lowering, block: int) -> None:
        super().__init__(lowering)
        self.block = block
        self.computed = self.source.reached_from(self.source.inputs)

    def _filled(self, array: np.ndarray, *axes: int) -> np.ndarray:
        return np.pad(
            array, [(0, -n % self.block if axis in axes else 0) for axis, n in enumerate(array.shape)]
        )

    def _shape(self, name: str) -> tuple[int, ...]:
        _, channels, *size = self.source.shapes[name]
        return (1, channels + -channels % self.block, *size)

    def pack(self, name: str) -> str:
        shape = self._shape(name)
        if missing := shape[1] - self.source.shapes[name][1]:
            name = self.graph.add("Pad", name, integers([0, 0, 0, 0, 0, missing, 0, 0]), shape=shape)
        return self.graph.add(_NCHWC + "ReorderInput", name)

    def unpack(self, name: str) -> None:
        shape = self.source.shapes[name]
        self.graph.add(
            _NCHWC + "ReorderOutput", self.names[name], channels=shape[1], shape=shape, output=name
        )

    def convolve(self, convolution: Convolution, kernel: Kernel) -> str | None:
        block, source, shape = self.block, convolution.node.inputs[0], self._shape(convolution.output)
        if source not in self.computed:
            return None  # ONNX Runtime computes it when it loads the graph.
        if kernel.is_head and source in self.names and self._shape(source)[1] == block:
            return self.head(convolution, kernel, self.names[source])
        weights, bias = self._filled(kernel.weights, 1), self._filled(kernel.bias, 0)
        weights, bias = weights.reshape(-1, *weights.shape[2:]), np.tile(bias, len(weights))
        if weights.shape[1] < block and source not in self.names:  # This kernel reads the plain layout.
            source = self.lowering.plain(source)
            ordered = weights.reshape(-1, block, *weights.shape[1:]).transpose(0, 2, 3, 4, 1)
        else:
            source, weights = self.packed(source), self._filled(weights, 1)
            ordered = weights.reshape(len(weights) // block, block, -1, block, *weights.shape[2:])
            ordered = ordered.transpose(0, 2, 4, 5, 3, 1)
        operands = [source, ordered.reshape(weights.shape), bias]
        own_shape, rows = (1, len(weights), *kernel.size), None
        if kernel.pixels:
            table = np.arange(np.prod(own_shape) // block).reshape(len(kernel.weights), -1, *kernel.size)
            phase, row, column = kernel.pixels
            rows = table[phase, :, row, column].transpose(2, 0, 1).ravel()
        if convolution.addend:
            addend = self.packed(convolution.addend)
            if rows is not None:
                inverse = np.zeros(np.prod(own_shape) // block, np.int32)
                inverse[rows] = np.arange(len(rows))
                addend = self.gather_rows(addend, inverse, block, own_shape)
            operands.append(addend)
        attributes = kernel.attributes | ({"activation": "Relu"} if convolution.relu else {})
        output = self.graph.add(_NCHWC + "Conv", *operands, shape=own_shape, **attributes)  # pyright: ignore[reportArgumentType]
        return output if rows is None else self.gather_rows(output, rows, block, shape)

    def mask(self, name: str, mask: str, output: str) -> str | None:
        if name not in self.names:
            return None
        positions = np.broadcast_to(self.lowering.masks[mask], self.source.shapes[name])
        positions = self._filled(positions, 1).reshape(-1, self.block, *positions.shape[2:])
        self.lowering.arrange_mask(mask, positions.transpose(0, 2, 3, 1).reshape(self._shape(name)))
        return self.graph.add("Mul", self.names[name], self.graph.cast(mask, np.float32))

    def other(self, node: Node) -> str | None:
        if node.inputs[0] not in self.names or RESULT in node.attributes:
            return None
        shape, before, attributes = (
            self.source.shapes[node.output],
            self._shape(node.inputs[0]),
            node.attributes,
        )
        shapes = [self.source.shapes.get(name) for name in node.inputs]
        if node.op in _ELEMENT_WISE and set(shapes) == {shape}:
            return self.graph.add(node.op, *map(self.packed, node.inputs), **attributes)
        if (
            node.op == "Concat"
            and attributes["axis"] == 1
            and all(s and s[1] % self.block == 0 for s in shapes)
        ):
            return self.graph.add("Concat", *map(self.packed, node.inputs), shape=shape, axis=1)
        if node.op == "MaxPool" and attributes["dilations"] == [1, 1]:
            pooled = self._shape(node.output)
            return self.graph.add(_NCHWC + "MaxPool", self.names[node.inputs[0]], shape=pooled, **attributes)
        if node.op == "Resize":
            resized = self._shape(node.output)
            return self.graph.add(
                _NCHWC + "Upsample",
                self.names[node.inputs[0]],
                shape=resized,
                scales=[after // size for after, size in zip(resized, before, strict=True)],
                mode=attributes["mode"],
                coordinate_transformation_mode=attributes["coordinate_transformation_mode"],
            )
        return None
