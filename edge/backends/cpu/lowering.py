"""Keeps a pass in the memory layout of ONNX Runtime's convolution kernels, from its first layer to its last.

Left alone, ONNX Runtime converts back and forth around every mask and every transposed convolution, which
costs as much as the arithmetic. A mask is element-wise, so it can as well be drawn in the kernels' layout.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...graph.network import Graph, Node

_WIDEST_HEAD = 4


@dataclass(frozen=True, eq=False)
class Convolution:
    """relu(convolution(source) + addend), of which the last two steps are optional."""

    node: Node
    output: str
    addend: str | None = None
    relu: bool = False
    absorbs: tuple[str, ...] = ()
    """The tensors between these steps."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """An ordinary convolution that does the work of a Conv or of a ConvTranspose node."""

    weights: np.ndarray
    """[phases, outputs, inputs, height, width]: a transposed convolution has filters for each phase."""
    bias: np.ndarray
    attributes: dict[str, object]
    size: tuple[int, ...]
    """Height and width of its own output."""
    pixels: tuple[np.ndarray, ...] | None = None
    """The phase, row and column in which each pixel of the node's output is found."""

    @property
    def is_head(self) -> bool:
        phases, outputs, _, *taps = self.weights.shape
        spaced = self.attributes.get("strides", [1, 1]) != [1, 1] or self.attributes["pads"] != [0] * 4
        return phases * outputs <= _WIDEST_HEAD and taps == [1, 1] and not spaced


def ordinary_kernel(graph: Graph, node: Node) -> Kernel | None:
    weights, bias = (graph.constants[name] for name in node.inputs[1:])
    size, attributes = graph.shapes[node.output][2:], node.attributes
    if attributes["group"] != 1:
        return None
    if node.op == "Conv":
        return Kernel(weights[None], bias, attributes, size)
    strides, pads = np.array(attributes["strides"]), attributes["pads"]
    taps = -(-np.array(weights.shape[2:]) // strides)
    own_size = np.array(graph.shapes[node.inputs[0]][2:]) + taps - 1
    (rows, row_phases), (columns, column_phases) = (
        np.divmod(np.arange(size[axis]) + pads[axis], strides[axis]) for axis in (0, 1)
    )
    if attributes["dilations"] != [1, 1] or rows[-1] >= own_size[0] or columns[-1] >= own_size[1]:
        return None
    weights = np.pad(weights, [(0, 0), (0, 0), *((0, n) for n in taps * strides - weights.shape[2:])])
    weights = weights.reshape(*weights.shape[:2], taps[0], strides[0], taps[1], strides[1])
    weights = weights[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4)
    phases = row_phases[:, None] * strides[1] + column_phases
    return Kernel(
        weights.reshape(-1, *weights.shape[2:]),
        bias,
        {"kernel_shape": taps.tolist(), "pads": (taps - 1).tolist() * 2},
        tuple(own_size.tolist()),
        tuple(np.broadcast_arrays(phases, rows[:, None], columns)),
    )


@dataclass(eq=False)
class Lowering:
    """The graph being built. A tensor keeps its name in the plain layout, and gets a new one in any other."""

    source: Graph
    graph: Graph
    masks: dict[str, np.ndarray]
    """For each value of each mask input, where it stands in PyTorch's layout of that mask."""
    homes: dict[str, "Layout"] = field(default_factory=dict)
    """The layout of each tensor that does not yet exist in the plain one."""

    def plain(self, name: str) -> str:
        if layout := self.homes.pop(name, None):
            layout.unpack(name)
        return name

    def arrange_mask(self, name: str, positions: np.ndarray) -> None:
        self.masks[name], self.graph.shapes[name] = np.ascontiguousarray(positions), positions.shape


class Layout(ABC):
    """Each method that emits a node returns its output, or None to leave the node to the next layout."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.source, self.graph = lowering, lowering.source, lowering.graph
        self.names: dict[str, str] = {}

    def packed(self, name: str) -> str:
        if name not in self.names:
            self.names[name] = self.pack(self.lowering.plain(name))
        return self.names[name]

    def gather_rows(self, name: str, rows: np.ndarray, width: int, shape: Sequence[int]) -> str:
        """Rearranges a tensor in one sweep, seen as a table of rows that are `width` values long."""
        table = self.graph.reshape(name, (int(np.prod(self.graph.shapes[name])) // width, width))
        indices, dtype = rows.astype(np.int32).ravel(), self.graph.dtype(name)
        gathered = self.graph.add("Gather", table, indices, shape=(rows.size, width), dtype=dtype)
        return self.graph.reshape(gathered, shape)

    def head(self, convolution: Convolution, kernel: Kernel, pixels: str) -> str:
        """A narrow pointwise layer, as one matrix product from [pixels, channels] to the plain layout."""
        graph, shape = self.graph, self.source.shapes[convolution.output]
        count = int(np.prod(kernel.size))
        table = graph.reshape(pixels, (count, int(np.prod(graph.shapes[pixels])) // count))
        weights = kernel.weights.reshape(-1, kernel.weights.shape[2])
        weights = np.pad(weights, [(0, 0), (0, graph.shapes[table][1] - weights.shape[1])])
        bias = np.tile(kernel.bias, len(kernel.weights))[:, None]
        result = graph.add("Gemm", weights, table, bias, transB=1, shape=(len(weights), count))
        if kernel.pixels:
            phase, row, column = kernel.pixels
            places = np.arange(len(weights) * count, dtype=np.int32).reshape(-1, shape[1], *kernel.size)
            places = places[phase, :, row, column].transpose(2, 0, 1).ravel()
            result = graph.add("GatherElements", graph.reshape(result, [len(weights) * count]), places)
        result = graph.reshape(result, shape)
        if convolution.addend:
            result = graph.add("Add", result, self.lowering.plain(convolution.addend))
        return graph.add("Relu" if convolution.relu else "Identity", result, output=convolution.output)

    @abstractmethod
    def pack(self, name: str) -> str: ...

    @abstractmethod
    def unpack(self, name: str) -> None: ...

    @abstractmethod
    def convolve(self, convolution: Convolution, kernel: Kernel) -> str | None: ...

    @abstractmethod
    def mask(self, name: str, mask: str, output: str) -> str | None: ...

    def other(self, node: Node) -> str | None:
        return None


def _convolutions(graph: Graph) -> dict[str, Convolution]:
    """Each convolution with the sum and the ReLU that it can absorb, by the name of the last output."""
    uses, found = graph.uses(), {}
    for node in graph.nodes:
        if graph.is_layer(node) and graph.shapes[node.output][0] == 1:
            found[node.output] = Convolution(node, node.output)
            continue
        before = next((found[name] for name in node.inputs if name in found and uses[name] == 1), None)
        if before is None or before.relu or len({graph.shapes.get(name) for name in node.inputs}) > 1:
            continue
        if node.op == "Relu" or (node.op == "Add" and before.addend is None):
            addend = next((name for name in node.inputs if name != before.output), before.addend)
            absorbs = (*before.absorbs, found.pop(before.output).output)
            found[node.output] = Convolution(before.node, node.output, addend, node.op == "Relu", absorbs)
    return found


def lower(lowering: Lowering, layouts: Sequence[Layout]) -> Graph:
    """Give each node of a single pass to the first layout that takes it."""
    source, graph = lowering.source, lowering.graph
    convolutions, producers = _convolutions(source), source.producers()
    absorbed: dict[str, Node] = {}

    def keep(node: Node) -> None:
        for name in node.inputs:
            if name in absorbed:
                keep(absorbed.pop(name))
            else:
                lowering.plain(name)
        graph.nodes.append(node)

    def offer(node: Node, layout: Layout) -> str | None:
        if convolution := convolutions.get(node.output):
            kernel = ordinary_kernel(source, convolution.node)
            return kernel and layout.convolve(convolution, kernel)
        cast = producers.get(node.inputs[-1])
        if node.op == "Mul" and cast and cast.inputs[0] in lowering.masks:
            return layout.mask(node.inputs[0], cast.inputs[0], node.output)
        return layout.other(node)

    inside = {name for convolution in convolutions.values() for name in convolution.absorbs}
    for node in source.nodes:
        if node.output in inside:
            absorbed[node.output] = node
            continue
        for layout in layouts:
            if output := offer(node, layout):
                if output != node.output:
                    layout.names[node.output], lowering.homes[node.output] = output, layout
                break
        else:
            keep(node)
    for name in source.outputs:
        lowering.plain(name)
    return graph.pruned()
