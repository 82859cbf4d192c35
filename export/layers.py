"""Translations of the operators that make up a network's layers: convolutions, norms, pooling, resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..edge.graph.network import integers, scalar
from .recorder import Recorder, Unsupported, translates

SHAPE_ONLY = {
    "zeros_like",
    "ones_like",
    "full_like",
    "empty_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "new_empty",
}


@translates("convolution")
def _convolution(
    to: Recorder,
    values: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    transposed: bool,
    output_pads: list[int],
    groups: int,
) -> str:
    if values.ndim > 4:
        raise Unsupported("a 3-D convolution")

    def pair(given: list[int], second: int) -> list[int]:  # A 1-D convolution is a 2-D one of width 1.
        return [given[0], given[-1] if values.ndim == 4 else second]

    kernel = to.constant(weights).reshape(*weights.shape, *[1] * (4 - values.ndim))
    name = to.emit(
        "ConvTranspose" if transposed else "Conv",
        to.reshaped(to.operand(values), (*values.shape, 1)[:4]),
        kernel,
        np.zeros(to.shape[1], np.float32) if bias is None else to.constant(bias),
        shape=(*to.shape, 1)[:4],
        kernel_shape=list(kernel.shape[2:]),
        strides=pair(strides, 1),
        pads=pair(pads, 0) * 2,
        dilations=pair(dilations, 1),
        group=groups,
        **({"output_padding": pair(output_pads, 0)} if transposed else {}),
    )
    return to.reshaped(name)


def _standardised(to: Recorder, name: str, first_axis: int, epsilon: float) -> str:
    graph, axes = to.graph, range(first_axis, len(to.graph.shapes[name]))
    centred = graph.add("Sub", name, to.reduce("ReduceMean", name, axes))
    variance = to.reduce("ReduceMean", graph.add("Mul", centred, centred), axes)
    return graph.add("Div", centred, graph.add("Sqrt", graph.add("Add", variance, scalar(epsilon))))


def _affine(to: Recorder, name: str, scale: Tensor | None, shift: Tensor | None, shape: Sequence[int]) -> str:
    for op, value in (("Mul", scale), ("Add", shift)):
        name = name if value is None else to.emit(op, name, to.constant(value).reshape(shape))
    return name


@translates("native_batch_norm")
def _batch_norm(
    to: Recorder,
    values: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    from_input: bool,
    _momentum: float,
    epsilon: float,
) -> str:
    name, by_channel = to.operand(values), (1, -1, *[1] * (values.ndim - 2))
    if from_input:  # An instance norm, or a batch norm without running statistics, which is one at batch 1.
        return _affine(to, _standardised(to, name, 2, epsilon), scale, shift, by_channel)
    gain = (1 if scale is None else scale) / (variance + epsilon).sqrt()
    return _affine(to, name, gain, (0 if shift is None else shift) - mean * gain, by_channel)


@translates("native_group_norm")
def _group_norm(to: Recorder, values: Tensor, scale: Tensor | None, shift: Tensor | None, *more: Any) -> str:
    *_, groups, epsilon = more
    grouped = to.reshaped(to.operand(values), (1, groups, values.numel() // groups))
    name = to.reshaped(_standardised(to, grouped, 2, epsilon))
    return _affine(to, name, scale, shift, (1, -1, *[1] * (values.ndim - 2)))


@translates("native_layer_norm")
def _layer_norm(
    to: Recorder, values: Tensor, shape: list[int], scale: Tensor | None, shift: Tensor | None, epsilon: float
) -> str:
    name = _standardised(to, to.operand(values), values.ndim - len(shape), epsilon)
    return _affine(to, name, scale, shift, shape)


def _window(values: Tensor, kernel: list[int], strides: Sequence[int], pads: Sequence[int]) -> dict[str, Any]:
    if values.ndim != 4:
        raise Unsupported("pooling without a batch axis")
    kernel, strides, pads = ([given[0], given[-1]] for given in (kernel, strides or kernel, pads))
    return {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}


@translates("max_pool2d_with_indices")
def _max_pool(
    to: Recorder,
    values: Tensor,
    kernel: list[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (0,),
    dilations: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> str:
    window = _window(values, kernel, strides, pads)
    return to.emit(
        "MaxPool", values, dilations=[dilations[0], dilations[-1]], ceil_mode=int(ceil_mode), **window
    )


@translates("avg_pool2d")
def _average_pool(
    to: Recorder,
    values: Tensor,
    kernel: list[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_pads: bool = True,
    divisor: int | None = None,
) -> str:
    if ceil_mode or divisor:
        raise Unsupported("average pooling with ceil_mode or divisor_override")
    window = _window(values, kernel, strides, pads)
    return to.emit("AveragePool", values, count_include_pad=int(count_pads), **window)


@translates(
    "_adaptive_avg_pool2d",
    "_upsample_bicubic2d_aa",
    "_upsample_bilinear2d_aa",
    "_upsample_nearest_exact2d",
    "upsample_bicubic2d",
    "upsample_bilinear2d",
    "upsample_linear1d",
    "upsample_nearest1d",
    "upsample_nearest2d",
)
def _resize(to: Recorder, values: Tensor, size: list[int], *options: Any) -> str:
    name, kind = to.operand(values), to.operator.overloadpacket.__name__
    factors = [after / before for after, before in zip(to.shape, values.shape, strict=True)]
    whole = all(factor.is_integer() for factor in factors) and values.ndim == 4
    if (
        whole
        and kind in ("upsample_nearest2d", "upsample_bilinear2d")
        and set(options[-2:]) <= {None, *factors, False, True}
    ):
        if kind == "upsample_nearest2d":
            how = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        else:
            corners = "align_corners" if options[0] else "half_pixel"
            how = {"mode": "linear", "coordinate_transformation_mode": corners}
        return to.emit("Resize", name, "", np.array(factors, np.float32), **how)
    # Every other kind is a matrix along each axis, which PyTorch itself gives when it resizes the identity.
    for offset, length in enumerate(size):
        axis = values.ndim - len(size) + offset
        before = values.shape[axis]
        lines = [before if each == offset else 2 for each in range(len(size))]
        identity = torch.eye(before).reshape(
            before, 1, *[n if i == offset else 1 for i, n in enumerate(lines)]
        )
        wanted = [length if each == offset else 2 for each in range(len(size))]
        resized = to.operator(identity.expand(before, 1, *lines).contiguous(), wanted, *options)
        matrix = to.constant(resized.movedim(2 + offset, 1).reshape(before, length, -1)[..., 0])
        shape = list(to.graph.shapes[name])
        shape[axis] = length
        operands = (name, matrix) if axis == values.ndim - 1 else (matrix.T.copy(), name)
        name = to.emit("MatMul", *operands, shape=shape) if length != before or options else name
    return name


@translates(
    "constant_pad_nd", "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d"
)
def _pad(to: Recorder, values: Tensor, pads: list[int], value: float = 0) -> str:
    mode = {"con": "constant", "ref": "reflect", "rep": "edge"}[to.operator.__name__[:3]]
    name, widths = to.operand(values), np.zeros((values.ndim, 2), int)
    widths[: len(pads) // 2] = np.reshape(pads, (-1, 2))
    for axis, (before, after) in enumerate(widths[::-1]):
        if min(before, after) < 0:
            name = to.slice(name, axis, max(-before, 0), values.shape[axis] + min(after, 0))
    widths = widths[::-1].clip(0)
    return to.emit("Pad", name, integers(widths.T.flat), scalar(value), mode=mode) if widths.any() else name


@translates("mm", "bmm")
def _product(to: Recorder, left: Tensor, right: Tensor) -> str:
    return to.emit("MatMul", left, right)


@translates("addmm")
def _linear(to: Recorder, bias: Tensor, left: Tensor, right: Tensor) -> str:
    return to.emit("Add", to.emit("MatMul", left, right), bias)


@translates("_softmax")
def _softmax(to: Recorder, values: Tensor, axis: int, _half_to_float: bool) -> str:
    return to.emit("Softmax", values, axis=axis % values.ndim)
