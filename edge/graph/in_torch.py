"""Runs a graph with PyTorch, on any device. Nothing else on the serving path imports PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from .network import Graph, Node

_DTYPES = {TensorProto.FLOAT: torch.float32, TensorProto.FLOAT16: torch.float16, TensorProto.BOOL: torch.bool}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{
        op: getattr(torch, op.lower())
        for op in [
            "Abs",
            "Add",
            "Ceil",
            "Cos",
            "Div",
            "Erf",
            "Exp",
            "Floor",
            "Greater",
            "Less",
            "Log",
            "MatMul",
            "Mul",
            "Neg",
            "Pow",
            "Reciprocal",
            "Relu",
            "Sigmoid",
            "Sign",
            "Sin",
            "Sqrt",
            "Sub",
            "Tanh",
            "Where",
        ]
    },
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "Identity": lambda values: values,
    "LessOrEqual": torch.le,
    "Max": torch.maximum,
    "Min": torch.minimum,
}
_REDUCTIONS = {
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceSum": torch.sum,
}


def _operation(graph: Graph, node: Node) -> Callable[..., Tensor]:
    """Takes all of the node's inputs, though those that only hold settings are read here, once."""
    op, given, shape = node.op, node.attributes, graph.shapes[node.output]

    def setting(index: int) -> Any:
        return graph.constants[node.inputs[index]].tolist()

    if op in _FUNCTIONS:
        return _FUNCTIONS[op]
    if op in _REDUCTIONS:
        axes = setting(1)
        return lambda x, _: _REDUCTIONS[op](x, axes, bool(given["keepdims"]))
    window: tuple[Any, Any] = (given.get("strides"), given.get("pads", [])[:2])
    match op:
        case "Conv":
            return lambda x, weights, bias: torch.conv2d(
                x, weights, bias, *window, given["dilations"], given["group"]
            )
        case "ConvTranspose":
            rest = (given.get("output_padding", 0), given["group"], given["dilations"])
            return lambda x, weights, bias: torch.conv_transpose2d(x, weights, bias, *window, *rest)
        case "MaxPool":
            rest = (given["dilations"], bool(given["ceil_mode"]))
            return lambda x: torch.max_pool2d(x, given["kernel_shape"], *window, *rest)
        case "AveragePool":
            rest = (False, bool(given["count_include_pad"]))
            return lambda x: functional.avg_pool2d(x, given["kernel_shape"], *window, *rest)
        case "Resize" if given["mode"] == "nearest":
            return lambda x, *_: functional.interpolate(x, shape[2:])
        case "Resize":
            corners = given["coordinate_transformation_mode"] == "align_corners"
            return lambda x, *_: functional.interpolate(x, shape[2:], mode="bilinear", align_corners=corners)
        case "Pad":
            widths, value = np.reshape(setting(1), (2, -1)).T[::-1].ravel().tolist(), setting(2)
            if given["mode"] == "constant":
                return lambda x, *_: functional.pad(x, widths, value=value)
            mode = {"reflect": "reflect", "edge": "replicate"}[given["mode"]]
            return lambda x, *_: functional.pad(x, widths[: max(2, 2 * (x.ndim - 2))], mode)
        case "Slice":
            (start,), (stop,), (axis,), (step,) = map(setting, range(1, 5))
            return lambda x, *_: torch.ops.aten.slice(x, axis, start, stop, step)
        case "Reshape":
            return lambda x, _: x.reshape(shape)
        case "Expand":
            return lambda x, _: x.expand(shape)
        case "Transpose":
            return lambda x: x.permute(given["perm"])
        case "Concat":
            return lambda *parts: torch.cat(parts, given["axis"])
        case "Gather":
            return lambda x, indices: x.index_select(given["axis"], indices)
        case "Cast":
            return lambda x: x.to(_DTYPES[given["to"]])
        case "Softmax":
            return lambda x: x.softmax(given["axis"])
        case "LeakyRelu":
            return lambda x: functional.leaky_relu(x, given["alpha"])
        case "Elu":
            return lambda x: functional.elu(x, given["alpha"])
    raise NotImplementedError(op)


def _rounded(convolve: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Few CPUs convolve in float16. This does as a tensor core does: it sums in float32 and rounds once."""
    return lambda *inputs: convolve(*(each.float() for each in inputs)).to(inputs[0].dtype)


class TorchGraph:
    def __init__(self, graph: Graph, device: torch.device | str = "cpu") -> None:
        self.graph = graph
        self._constants: dict[str, Any] = {"": None}
        for name, value in graph.constants.items():
            self._constants[name] = torch.tensor(value.copy(), device=device)
        self._operations = [_operation(graph, node) for node in graph.nodes]
        if torch.device(device).type == "cpu":
            for index, node in enumerate(graph.nodes):
                if node.op.startswith("Conv"):
                    self._operations[index] = _rounded(self._operations[index])
        self._last_use = {name: node for node in graph.nodes for name in node.inputs}

    @torch.no_grad()
    def tensors(self, inputs: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Every tensor as it is computed. Each is let go after its last use."""
        values = {**self._constants, **inputs}
        yield from inputs.items()
        for node, operation in zip(self.graph.nodes, self._operations, strict=True):
            values[node.output] = operation(*(values[name] for name in node.inputs))
            yield node.output, values[node.output]
            for name in node.inputs:
                if self._last_use[name] is node:
                    values.pop(name, None)

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        outputs = {name: value for name, value in self.tensors(inputs) if name in self.graph.outputs}
        return [outputs[name] for name in self.graph.outputs]
