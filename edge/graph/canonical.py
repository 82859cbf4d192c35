"""One way to write each operator, so that the rewrites and the backends need to know only that one.

Every float is float32. Defaults are spelt out, axes count from the front, and a Slice has one axis.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .network import CONVOLUTIONS, RESULT, Graph, Node, integers, scalar

DEFAULT_AXIS = {
    "ArgMax": 0,
    "ArgMin": 0,
    "Concat": 0,
    "Gather": 0,
    "GatherElements": 0,
    "LayerNormalization": -1,
    "LogSoftmax": -1,
    "ScatterElements": 0,
    "Softmax": -1,
    "Split": 0,
    "TopK": -1,
}


def canonical(graph: Graph) -> Graph:
    graph = graph.copy()
    for name, dtype in graph.dtypes.items():
        if dtype.kind not in "biu":
            graph.dtypes[name] = np.dtype(np.float32)
            if name in graph.constants:
                with np.errstate(over="ignore"):
                    graph.constants[name] = graph.constants[name].astype(np.float32, copy=False)
    new, renamed = graph.emptied(), dict[str, str]()
    for node in graph.nodes:
        node = replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))
        renamed[node.output] = _Writer(new, node).write()
    for name in graph.outputs:
        if renamed.get(name, name) != name:
            new.add("Identity", renamed[name], output=name, dtype=graph.dtype(name))
    return new.pruned()


class _Writer:
    """Adds the nodes that stand for one node. Each method returns the tensor that holds its result."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node
        self.given: dict[str, Any] = dict(node.attributes)
        self.source, self.shape = node.inputs[0], graph.shapes[node.output]
        self.before = graph.shapes[self.source]
        if node.op in DEFAULT_AXIS:
            self.given["axis"] = self.given.get("axis", DEFAULT_AXIS[node.op]) % max(len(self.before), 1)

    def write(self) -> str:
        graph, op, inputs = self.graph, self.node.op, self.node.inputs
        if op in CONVOLUTIONS:
            return self._convolution()
        if op.startswith("Reduce") and self._are_constant(inputs[1:]):
            return self._reduction(op, self._setting(1, []))
        match op:
            case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten":
                return self._reshaped(self.source, self.shape)
            case "Expand" if np.prod(self.before) == np.prod(self.shape):
                return self._reshaped(self.source, self.shape)
            case "Expand":
                return self._add(op, self.source, integers(self.shape))
            case "Cast" | "CastLike":
                dtype = graph.dtype(self.node.output)
                return self.source if graph.dtype(self.source) == dtype else graph.cast(self.source, dtype)
            case "Transpose":
                self.given.setdefault("perm", list(range(len(self.before)))[::-1])
                if self.given["perm"] == sorted(self.given["perm"]):
                    return self.source
            case "MaxPool" | "AveragePool":
                self.given = self._window(self.given["kernel_shape"])
                self.given.setdefault("ceil_mode", 0)
                self.given.pop("storage_order", None)
            case "GlobalAveragePool" | "GlobalMaxPool":
                reduction = "ReduceMax" if op == "GlobalMaxPool" else "ReduceMean"
                return self._reduction(reduction, list(range(2, len(self.before))))
            case "BatchNormalization":
                return self._batch_norm()
            case "Gemm":
                return self._gemm()
            case "Clip":
                name = self.source
                for limit, bound in zip(("Max", "Min"), inputs[1:], strict=False):
                    name = self._add(limit, name, bound) if bound else name
                return name
            case "Slice" if self._are_constant(inputs[1:]):
                return self._slices()
            case "Split":
                index, count = self.given.get(RESULT, (0, 1))
                axis = self.given["axis"]
                start = sum(self._setting(1, [-(-self.before[axis] // count)] * count)[:index])
                return graph.slice(self.source, axis, start, start + self.shape[axis])
            case "Pad" if self._are_constant(inputs[1:]):
                return self._pad()
            case "Mish":  # ONNX Runtime's own takes twice as long.
                softplus = graph.add("Log", graph.add("Add", graph.add("Exp", self.source), scalar(1)))
                return self._add("Mul", self.source, graph.add("Tanh", softplus))
            case "Pow" if graph.shapes[inputs[1]] == () and self._setting(1, None) == 2:
                return self._add("Mul", self.source, self.source)
            case "Add" | "Mul" if self.source in graph.constants:
                inputs = inputs[::-1]
        return self._add(op, *inputs, output=self.node.output, **self.given)

    def _add(self, op: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        attributes.setdefault("shape", self.shape)
        return self.graph.add(op, *operands, dtype=self.graph.dtype(self.node.output), **attributes)

    def _are_constant(self, names: tuple[str, ...]) -> bool:
        return all(name in self.graph.constants for name in names if name)

    def _setting(self, index: int, default: Any) -> Any:
        name = self.node.inputs[index] if index < len(self.node.inputs) else ""
        return self.graph.constants[name].tolist() if name in self.graph.constants else default

    def _reshaped(self, name: str, shape: tuple[int, ...]) -> str:
        if self.graph.nodes and (last := self.graph.nodes[-1]).output == name and last.op == "Reshape":
            name = last.inputs[0]
        return name if self.graph.shapes[name] == shape else self.graph.reshape(name, shape)

    def _window(self, kernel: list[int]) -> dict[str, Any]:
        ones = [1] * len(kernel)
        window: dict[str, Any] = {"kernel_shape": kernel, "strides": ones, "dilations": ones}
        window |= {"pads": [0, 0] * len(kernel)} | self.given
        if (automatic := window.pop("auto_pad", "NOTSET")).startswith("SAME"):
            wide, narrow = (
                (self.shape, self.before) if self.node.op == "ConvTranspose" else (self.before, self.shape)
            )
            reach = (np.array(narrow[2:]) - 1) * window["strides"] + (np.array(kernel) - 1) * window[
                "dilations"
            ]
            total = np.maximum(reach + 1 - wide[2:], 0)
            first = total // 2 if automatic == "SAME_UPPER" else total - total // 2
            window["pads"] = [*first.tolist(), *(total - first).tolist()]
        return window

    def _convolution(self) -> str:
        graph, (source, weights, bias) = self.graph, (*self.node.inputs, "")[:3]
        window = self._window(list(graph.shapes[weights][2:]))
        window.setdefault("group", 1)
        bias = bias or np.zeros(self.shape[1], np.float32)
        if len(self.shape) != 3 or weights not in graph.constants:
            return self._add(self.node.op, source, weights, bias, output=self.node.output, **window)
        # As a 2-D convolution of width 1, it gets the fast kernels.
        for key, second in {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}.items():
            if key in window:
                window[key] = [*window[key], second]
        window["pads"] = [window["pads"][0], 0, window["pads"][1], 0]
        operands = (self._reshaped(source, (*self.before, 1)), graph.constants[weights][..., None], bias)
        return self._reshaped(
            self._add(self.node.op, *operands, shape=(*self.shape, 1), **window), self.shape
        )

    def _reduction(self, op: str, axes: list[int]) -> str:
        if not axes and self.given.get("noop_with_empty_axes"):
            return self.source
        before = self.before or (1,)
        axes = sorted(int(axis) % len(before) for axis in np.ravel(axes)) or list(range(len(before)))
        # Left out, an axis of length 1, as the batch is, can later hold the passes.
        axes = [axis for axis in axes if before[axis] > 1] or axes
        kept = [1 if axis in axes else size for axis, size in enumerate(before)]
        name = self._add(op, self._reshaped(self.source, before), integers(axes), keepdims=1, shape=kept)
        return self._reshaped(name, self.shape)

    def _batch_norm(self) -> str:
        graph, (source, *others) = self.graph, self.node.inputs
        epsilon, by_channel = (
            scalar(self.given.get("epsilon", 1e-5)),
            (1, self.shape[1], *[1] * (len(self.shape) - 2)),
        )
        if self._are_constant(tuple(others)):
            scale, shift, mean, variance = (graph.constants[name].reshape(by_channel) for name in others)
            gain = scale / np.sqrt(variance + epsilon)
            return self._add("Add", self._add("Mul", source, gain), shift - mean * gain)
        scale, shift, mean, variance = (self._reshaped(name, by_channel) for name in others)
        gain = graph.add("Div", scale, graph.add("Sqrt", graph.add("Add", variance, epsilon)))
        return self._add("Add", self._add("Mul", self._add("Sub", source, mean), gain), shift)

    def _gemm(self) -> str:
        graph = self.graph

        def turned(name: str, key: str) -> str | np.ndarray:
            if not self.given.get(key):
                return name
            return (
                graph.constants[name].T.copy() if name in graph.constants else graph.transpose(name, (1, 0))
            )

        def scaled(name: str, key: str) -> str:
            return name if self.given.get(key, 1) == 1 else graph.add("Mul", name, scalar(self.given[key]))

        left, right, bias = (*self.node.inputs, "")[:3]
        product = scaled(self._add("MatMul", turned(left, "transA"), turned(right, "transB")), "alpha")
        return self._add("Add", product, scaled(bias, "beta")) if bias else product

    def _slices(self) -> str:
        name, starts, stops = self.source, self._setting(1, []), self._setting(2, [])
        axes, steps = self._setting(3, range(len(starts))), self._setting(4, [1] * len(starts))
        for axis, *bounds in zip(axes, starts, stops, steps, strict=True):
            chosen = range(*slice(*bounds).indices(self.before[axis]))
            axis %= len(self.before)
            if chosen.step < 0:
                shape = list(self.graph.shapes[name])
                shape[axis] = len(chosen)
                name = self._add("Gather", name, integers(chosen), axis=axis, shape=shape)
            elif len(chosen) < self.before[axis]:
                name = self.graph.slice(name, axis, chosen.start, chosen.stop, chosen.step)
        return name

    def _pad(self) -> str:
        name, widths = self.source, np.zeros((2, len(self.before)), int)
        widths[:, self._setting(3, slice(None))] = np.reshape(self._setting(1, []), (2, -1))
        for axis, (first, last) in enumerate(widths.T.tolist()):
            if min(first, last) < 0:
                name = self.graph.slice(name, axis, max(-first, 0), self.before[axis] + min(last, 0))
        if widths.max() <= 0:
            return name
        value = np.array(self._setting(2, 0), self.graph.dtype(self.source)).reshape(())
        mode = self.given.get("mode", "constant")
        return self._add("Pad", name, integers(widths.clip(0).flat), value, mode=mode)
