"""Translations of arithmetic, reductions and changes of shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..edge.graph.network import integers
from .recorder import Recorder, Unsupported, translates

Value = Tensor | float

_SAME_IN_ONNX = {
    "abs": "Abs",
    "ceil": "Ceil",
    "clamp_max": "Min",
    "clamp_min": "Max",
    "cos": "Cos",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "maximum": "Max",
    "minimum": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "reciprocal": "Reciprocal",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_REDUCTIONS = {"amax": "ReduceMax", "amin": "ReduceMin", "mean": "ReduceMean", "sum": "ReduceSum"}


def _name(to: Recorder) -> str:
    return to.operator.overloadpacket.__name__


@translates(*_SAME_IN_ONNX)
def _same(to: Recorder, *values: Value) -> str:
    return to.emit(_SAME_IN_ONNX[_name(to)], *values)


@translates(*_COMPARISONS)
def _compare(to: Recorder, left: Value, right: Value) -> str:
    return to.emit(_COMPARISONS[_name(to)], left, right, dtype=np.bool_)


@translates("where")
def _where(to: Recorder, condition: Tensor, chosen: Value, otherwise: Value) -> str:
    return to.emit("Where", to.operand(condition, boolean=True), chosen, otherwise)


@translates("add", "sub", "rsub")
def _add(to: Recorder, left: Value, right: Value, alpha: float = 1) -> str:
    left, right = (right, left) if _name(to) == "rsub" else (left, right)
    scaled = right if alpha == 1 else to.graph.add("Mul", to.operand(right), to.operand(alpha))
    return to.emit("Add" if _name(to) == "add" else "Sub", left, scaled)


@translates("div")
def _divide(to: Recorder, left: Value, right: Value, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise Unsupported("division with rounding")
    return to.emit("Div", left, right)


@translates("pow")
def _power(to: Recorder, base: Value, exponent: Value) -> str:
    squares = not isinstance(exponent, Tensor) and exponent == 2
    return to.emit("Mul", base, base) if squares else to.emit("Pow", base, exponent)


@translates("rsqrt")
def _inverse_root(to: Recorder, values: Tensor) -> str:
    return to.emit("Reciprocal", to.emit("Sqrt", values))


@translates("log10", "log2", "log1p")
def _logarithm(to: Recorder, values: Tensor) -> str:
    if _name(to) == "log1p":
        return to.emit("Log", to.emit("Add", values, 1))
    return to.emit("Mul", to.emit("Log", values), 1 / math.log(int(_name(to)[3:])))


@translates("hypot")
def _hypotenuse(to: Recorder, *sides: Tensor) -> str:
    return to.emit("Sqrt", to.emit("Add", *(to.emit("Mul", side, side, shape=side.shape) for side in sides)))


@translates("clamp", "hardtanh")
def _clamp(to: Recorder, values: Tensor, *given: Value | None) -> str:
    lowest, highest = (*given, *((-1, 1) if _name(to) == "hardtanh" else (None, None))[len(given) :])
    name = to.operand(values) if lowest is None else to.emit("Max", values, lowest)
    return name if highest is None else to.emit("Min", name, highest)


@translates("leaky_relu")
def _leaky_relu(to: Recorder, values: Tensor, slope: float = 0.01) -> str:
    return to.emit("LeakyRelu", values, alpha=float(slope))


@translates("elu")
def _elu(to: Recorder, values: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    if input_scale != 1:
        raise Unsupported("CELU")
    name = to.emit("Elu", values, alpha=float(alpha))
    return name if scale == 1 else to.emit("Mul", name, scale)


@translates("gelu")
def _gelu(to: Recorder, values: Tensor, approximate: str = "none") -> str:
    if approximate == "none":
        step = to.emit("Erf", to.emit("Mul", values, math.sqrt(0.5)))
    else:
        cubic = to.emit("Add", values, to.emit("Mul", to.emit("Pow", values, 3), 0.044715))
        step = to.emit("Tanh", to.emit("Mul", cubic, math.sqrt(2 / math.pi)))
    return to.emit("Mul", values, to.emit("Add", to.emit("Mul", step, 0.5), 0.5))


@translates(*_REDUCTIONS)
def _reduce(to: Recorder, values: Tensor, axes: Sequence[int] | None = None, *_: Any, **__: Any) -> str:
    return to.reshaped(to.reduce(_REDUCTIONS[_name(to)], to.operand(values), axes))


@translates("max", "min")
def _extreme(to: Recorder, values: Tensor, axis: int | None = None, *_: Any) -> str:
    return to.reshaped(to.reduce(_REDUCTIONS["a" + _name(to)], to.operand(values), axis))


@translates("var", "std")
def _variance(
    to: Recorder,
    values: Tensor,
    axes: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    **_: Any,
) -> str:
    name, graph = to.operand(values), to.graph
    centred = graph.add("Sub", name, to.reduce("ReduceMean", name, axes))
    total = to.reshaped(to.reduce("ReduceSum", graph.add("Mul", centred, centred), axes))
    count = values.numel() / math.prod(to.shape) - (1 if correction is None else correction)
    variance = to.emit("Div", total, count)
    return variance if _name(to) == "var" else to.emit("Sqrt", variance)


@translates("linalg_vector_norm")
def _norm(to: Recorder, values: Tensor, order: float = 2, axes: Sequence[int] | None = None, *_: Any) -> str:
    if order != 2:
        raise Unsupported(f"a norm of order {order}")
    squares = to.emit("Mul", values, values, shape=values.shape)
    return to.emit("Sqrt", to.reshaped(to.reduce("ReduceSum", squares, axes)))


@translates("_to_copy", "_unsafe_view", "alias", "clone", "detach", "squeeze", "unsqueeze", "view")
def _same_values(to: Recorder, values: Tensor, *_: Any, **__: Any) -> str:
    return to.reshaped(to.operand(values, boolean=to.is_boolean))


@translates("expand", "copy")
def _expand(to: Recorder, values: Tensor, source: Any, *_: Any, **__: Any) -> str:
    name = to.operand(source if _name(to) == "copy" else values)
    return name if to.graph.shapes[name] == to.shape else to.emit("Expand", name, integers(to.shape))


@translates("permute")
def _permute(to: Recorder, values: Tensor, order: Sequence[int]) -> str:
    return to.graph.transpose(to.operand(values), [axis % values.ndim for axis in order])


@translates("cat")
def _concatenate(to: Recorder, parts: Sequence[Tensor], axis: int = 0) -> str:
    parts = [part for part in parts if part.numel()]
    return to.operand(parts[0]) if len(parts) == 1 else to.emit("Concat", *parts, axis=axis % len(to.shape))


@translates("slice")
def _slice(to: Recorder, values: Tensor, axis: int = 0, *bounds: int | None) -> str:
    name, chosen = to.operand(values), slice(*(*bounds, None, None)[: max(len(bounds), 2)])
    return name if to.shape == values.shape else to.slice(name, axis, *chosen.indices(values.shape[axis]))


@translates("select")
def _select(to: Recorder, values: Tensor, axis: int, index: int) -> str:
    index %= values.shape[axis]
    name = to.operand(values)
    return to.reshaped(name if values.shape[axis] == 1 else to.slice(name, axis, index, index + 1))


@translates("split_with_sizes")
def _split(to: Recorder, values: Tensor, sizes: Sequence[int], axis: int = 0) -> list[str]:
    ends = np.cumsum(sizes).tolist()
    return [
        to.slice(to.operand(values), axis, end - size, end) for size, end in zip(sizes, ends, strict=True)
    ]


@translates("slice_scatter", "select_scatter")
def _write_part(to: Recorder, values: Tensor, part: Tensor, axis: int = 0, *bounds: int | None) -> str:
    axis, length = axis % values.ndim, values.shape[axis]
    if _name(to) == "select_scatter":
        bounds = ((bounds[0] or 0) % length, (bounds[0] or 0) % length + 1)
    start, stop, step = slice(*(*bounds, None, None)[: max(len(bounds), 2)]).indices(length)
    if step != 1:
        raise Unsupported("a write to every n-th value")
    name = to.operand(values)
    parts = [to.reshaped(to.operand(part), (*to.shape[:axis], stop - start, *to.shape[axis + 1 :]))]
    parts = [to.slice(name, axis, 0, start)] * (start > 0) + parts
    parts += [to.slice(name, axis, stop, length)] * (stop < length)
    return parts[0] if len(parts) == 1 else to.emit("Concat", *parts, axis=axis)


def _gather(to: Recorder, name: str, axis: int, indices: np.ndarray) -> str:
    shape = list(to.graph.shapes[name])
    indices, shape[axis] = integers(indices) % shape[axis], len(indices)
    return to.emit("Gather", name, indices, axis=axis % len(shape), shape=shape)


@translates("flip")
def _flip(to: Recorder, values: Tensor, axes: Sequence[int]) -> str:
    name = to.operand(values)
    for axis in axes:
        name = _gather(to, name, axis, np.arange(values.shape[axis])[::-1])
    return name


@translates("index_select")
def _index_select(to: Recorder, values: Tensor, axis: int, indices: Tensor) -> str:
    return _gather(to, to.operand(values), axis, to.constant(indices))


@translates("index")
def _index(to: Recorder, values: Tensor, indices: Sequence[Tensor | None]) -> str:
    *others, last = indices
    if last is None or any(each is not None for each in others) or last.ndim != 1 or last.dtype == torch.bool:
        raise Unsupported("indexing by anything but one list of positions")
    return _gather(to, to.operand(values), len(others), to.constant(last))
