"""Runs a canonical graph with PyTorch, on any device. Nothing else on the serving path imports PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional

from ..errors import InputError
from .network import CONVOLUTIONS, Graph, Node

Operation = Callable[..., Tensor]
_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp"),
    *("Floor", "Greater", "IsNaN", "Less", "Log", "MatMul", "Mul", "Neg", "Pow", "Reciprocal", "Relu"),
    *("Round", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Sub", "Tan", "Tanh", "Where"),
)
_FUNCTIONS: dict[str, Operation] = {
    **{op: getattr(torch, op.lower()) for op in _SAME_NAME},
    **{op: getattr(functional, op.lower()) for op in ("HardSwish", "Softplus", "Softsign")},
    **{op: getattr(torch, f"logical_{op.lower()}") for op in ("And", "Not", "Or", "Xor")},
    "Div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "GatherND": lambda x, places: x[places.unbind(-1)],
    "GreaterOrEqual": torch.ge,
    "Identity": lambda x: x,
    "LessOrEqual": torch.le,
    "Max": lambda *values: reduce(torch.maximum, values),
    "Min": lambda *values: reduce(torch.minimum, values),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Sum": lambda *values: reduce(torch.add, values),
}
_REDUCTIONS: dict[str, Operation] = {
    "ReduceL1": lambda x, *how: torch.linalg.vector_norm(x, 1, *how),
    "ReduceL2": lambda x, *how: torch.linalg.vector_norm(x, 2, *how),
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceSum": torch.sum,
    "ReduceSumSquare": lambda x, *how: torch.sum(x * x, *how),
}


def _pad_widths(pads: list[int]) -> list[int]:
    return np.reshape(pads, (2, -1)).T[::-1].ravel().tolist()


def _windowed(node: Node) -> Operation | None:
    given, axes = node.attributes, len(node.attributes["kernel_shape"])
    kernel, strides, pads = given["kernel_shape"], given["strides"], given["pads"]
    dilations, is_even = given.get("dilations", [1] * axes), pads[:axes] == pads[axes:]
    if node.op in CONVOLUTIONS:
        extra = given.get("output_padding", [0] * axes)
        is_transposed, own = node.op == "ConvTranspose", pads[:axes] if is_even else [0] * axes

        def convolve(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
            if not is_even and not is_transposed:
                x = functional.pad(x, _pad_widths(pads))
            x = torch.convolution(
                x, weights, bias, strides, own, dilations, is_transposed, extra, given["group"]
            )
            return functional.pad(x, [-n for n in _pad_widths(pads)]) if is_transposed and not is_even else x

        return convolve
    rounds_up = bool(given.get("ceil_mode"))
    if node.op == "AveragePool":
        how = (kernel, strides, pads[:axes], rounds_up, bool(given.get("count_include_pad")))
        return (lambda x: getattr(functional, f"avg_pool{axes}d")(x, *how)) if is_even else None
    pool = partial(getattr(functional, f"max_pool{axes}d"), dilation=dilations, ceil_mode=rounds_up)
    if is_even:
        return lambda x: pool(x, kernel, strides, pads[:axes])
    return lambda x: pool(functional.pad(x, _pad_widths(pads), value=-torch.inf), kernel, strides)


def _resize(graph: Graph, node: Node) -> Operation | None:
    given, before, after = node.attributes, graph.shapes[node.inputs[0]], graph.shapes[node.output]
    mode, places = given.get("mode", "nearest"), given.get("coordinate_transformation_mode", "half_pixel")
    is_whole = all(new % old == 0 for new, old in zip(after, before, strict=True))
    rounding = given.get("nearest_mode", "round_prefer_floor")
    if before[:2] != after[:2] or given.get("antialias"):
        return None
    if mode == "nearest":
        repeats = is_whole and places.endswith("half_pixel") and rounding.startswith("round")
        is_ours = repeats or (places, rounding) == ("asymmetric", "floor")
        return (lambda x, *_: functional.interpolate(x, after[2:])) if is_ours else None
    if places not in ("align_corners", "half_pixel", "pytorch_half_pixel"):
        return None
    mode = ("linear", "bilinear", "trilinear")[len(after) - 3] if mode == "linear" else "bicubic"
    return lambda x, *_: functional.interpolate(
        x, after[2:], mode=mode, align_corners=places == "align_corners"
    )


def _depth_to_space(x: Tensor, block: int, mode: str) -> Tensor:
    by_channel = x if mode == "CRD" else x.unflatten(1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(by_channel, block)


def _gather(x: Tensor, places: Tensor, axis: int) -> Tensor:
    chosen = x.index_select(axis, places.flatten() % x.shape[axis])
    return chosen.reshape((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def operation(graph: Graph, node: Node) -> Operation | None:
    """None where PyTorch lacks it. It takes all of the node's inputs, though settings are read here, once."""
    op, given, shape = node.op, node.attributes, graph.shapes[node.output]
    axis: Any = given.get("axis")
    epsilon = given.get("epsilon", 1e-5)
    if op == "TopK":
        return lambda x, _: x.topk(shape[axis], axis, bool(given.get("largest", 1)))[node.is_later_result]
    if node.is_later_result or given.get("batch_dims") or given.get("reduction", "none") != "none":
        return None
    if op in _FUNCTIONS:
        return _FUNCTIONS[op]
    if op in (*CONVOLUTIONS, "MaxPool", "AveragePool"):
        return _windowed(node)
    match op:
        case "Resize":
            return _resize(graph, node)
        case "Reshape":
            return lambda x, _: x.reshape(shape)
        case "Expand":
            return lambda x, _: x.expand(shape)
        case "Transpose":
            return lambda x: x.permute(given["perm"])
        case "Concat":
            return lambda *parts: torch.cat(parts, axis)
        case "DepthToSpace":
            return lambda x: _depth_to_space(x, given["blocksize"], given.get("mode", "DCR"))
        case "Gather":
            return partial(_gather, axis=axis)
        case "GatherElements":
            return lambda x, places: x.gather(axis, places.long() % x.shape[axis])
        case "ScatterElements":
            return lambda x, places, values: x.scatter(axis, places.long() % x.shape[axis], values)
        case "ScatterND":
            return lambda x, places, values: x.index_put(places.unbind(-1), values)
        case "GridSample":
            mode = given.get("mode", "bilinear").removeprefix("bi")  # Opset 20 renamed them.
            how = (mode if mode == "nearest" else f"bi{mode}", given.get("padding_mode", "zeros"))
            return lambda x, grid: functional.grid_sample(x, grid, *how, bool(given.get("align_corners")))
        case "Cast":
            dtype = torch.from_numpy(np.empty(0, helper.tensor_dtype_to_np_dtype(given["to"]))).dtype
            return lambda x: x.to(dtype)
        case "Mod":
            return torch.fmod if given.get("fmod") else torch.remainder
        case "Softmax":
            return lambda x: x.softmax(axis)
        case "LogSoftmax":
            return lambda x: x.log_softmax(axis)
        case "ArgMax" | "ArgMin":
            return lambda x: getattr(x, op.lower())(axis).reshape(shape)
        case "Einsum":
            return partial(torch.einsum, given["equation"])
        case "LeakyRelu":
            return lambda x: functional.leaky_relu(x, given.get("alpha", 0.01))
        case "Elu" | "Celu":
            return lambda x: getattr(functional, op.lower())(x, given.get("alpha", 1.0))
        case "Gelu":
            return partial(functional.gelu, approximate=given.get("approximate", "none"))
        case "HardSigmoid":
            return lambda x: (x * given.get("alpha", 0.2) + given.get("beta", 0.5)).clamp(0, 1)
        case "InstanceNormalization":
            return lambda x, scale, shift: torch.group_norm(x, x.shape[1], scale, shift, epsilon)
        case "LayerNormalization":
            size = shape[axis:]
            return lambda x, *affine: functional.layer_norm(
                x, size, *(y.expand(size) for y in affine), eps=epsilon
            )
    if not all(name in graph.constants for name in node.inputs[1:]):
        return None
    settings = [graph.constants[name].tolist() for name in node.inputs[1:]]
    if op in _REDUCTIONS:
        return lambda x, _: _REDUCTIONS[op](x, settings[0], bool(given["keepdims"]))
    match op:
        case "Pad" if given["mode"] == "constant":
            return lambda x, *_: functional.pad(x, _pad_widths(settings[0]), value=settings[1])
        case "Pad":
            mode = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[given["mode"]]
            widths = _pad_widths(settings[0])[: max(2, 2 * (len(shape) - 2))]
            return lambda x, *_: functional.pad(x, widths, mode)
        case "Slice":
            (start,), (stop,), (axis,), (step,) = settings
            return lambda x, *_: torch.ops.aten.slice(x, axis, start, stop, step)
        case "Tile":
            return lambda x, _: x.repeat(settings[0])
        case "CumSum" if not given.get("exclusive") and not given.get("reverse"):
            return lambda x, _: x.cumsum(int(np.ravel(settings[0])[0]))
    return None


def _rounded(convolve: Operation) -> Operation:
    """Few CPUs convolve in float16. This does as a tensor core does: it sums in float32 and rounds once."""
    return lambda *inputs: convolve(*(each.float() for each in inputs)).to(inputs[0].dtype)


class TorchGraph:
    def __init__(
        self,
        graph: Graph,
        device: torch.device | str = "cpu",
        translate: Callable[[Graph, Node], Operation | None] = operation,
    ) -> None:
        self.graph = graph
        self._constants: dict[str, Any] = {"": None}
        for name, value in graph.constants.items():
            self._constants[name] = torch.tensor(value.copy(), device=device)
        self._operations = []
        for node in graph.nodes:
            if (found := translate(graph, node)) is None:
                raise InputError(f"torch-cuda lacks the operator {node.op}, which this network uses.")
            rounds = node.op in CONVOLUTIONS and torch.device(device).type == "cpu"
            self._operations.append(_rounded(found) if rounds else found)
        self._last_use = {name: node for node in graph.nodes for name in node.inputs}

    @torch.no_grad()
    def tensors(self, inputs: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Every tensor as it is computed. Each is let go after its last use."""
        values = {**self._constants, **inputs}
        yield from inputs.items()
        for node, compute in zip(self.graph.nodes, self._operations, strict=True):
            values[node.output] = compute(*(values[name] for name in node.inputs))
            yield node.output, values[node.output]
            for name in node.inputs:
                if self._last_use[name] is node:
                    values.pop(name, None)

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        outputs = {name: value for name, value in self.tensors(inputs) if name in self.graph.outputs}
        return [outputs[name] for name in self.graph.outputs]
