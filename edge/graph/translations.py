"""The few operators for which PyTorch has no translation, a slow one, or one that TensorRT lacks.

Only export imports this.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset19
from torch import Tensor
from torch.export import ExportedProgram

op: Any = opset19
_aten: Any = torch.ops.aten
_RESIZES = (
    *("upsample_nearest1d", "upsample_nearest2d", "_upsample_nearest_exact1d", "_upsample_nearest_exact2d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
)


def _constant(values: Any) -> Any:
    return op.Constant(value=ir.tensor(torch.as_tensor(values).contiguous().numpy()))


def _by_matrices(values: Any, axes: int, resize: Callable[[Tensor, int], Tensor]) -> Any:
    """A matrix along each of the last `axes`. `resize` gives it, by resizing the identity along that axis."""
    values, lengths = op.Cast(values, to=ir.DataType.FLOAT), list(values.shape)[-axes:]
    for axis, length in enumerate(lengths):
        identity = torch.eye(length).reshape(-1, 1, *(length if each == axis else 1 for each in range(axes)))
        identity = identity.expand(-1, 1, *(length if each == axis else 2 for each in range(axes)))
        resized = resize(identity.contiguous(), axis).movedim(2 + axis, 1)
        matrix = resized.flatten(2)[..., 0]
        if not torch.equal(matrix, torch.eye(length)):
            is_last = axis == axes - 1
            values = (
                op.MatMul(values, _constant(matrix)) if is_last else op.MatMul(_constant(matrix.T), values)
            )
    return values


def _only(axis: int, numbers: Sequence[float] | None, otherwise: float) -> list[float] | None:
    return [number if each == axis else otherwise for each, number in enumerate(numbers)] if numbers else None


def _resize(kind: Any, values: Any, size: list[int] | None, *options: Any) -> Any:
    *corners, scales = options
    factors = scales or [new / old for new, old in zip(size or (), list(values.shape)[2:], strict=True)]
    places = "align_corners" if any(corners) else "half_pixel"
    how = {
        _aten.upsample_nearest2d.vec: {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        },
        _aten.upsample_bilinear2d.vec: {"coordinate_transformation_mode": places},
    }
    if kind in how and all(float(factor).is_integer() for factor in factors):
        mode = "linear" if corners else "nearest"
        return op.Resize(values, None, _constant([1.0, 1.0, *factors]), mode=mode, **how[kind])
    return _by_matrices(
        values,
        len(factors),
        lambda x, axis: kind(x, _only(axis, size, 2), *corners, _only(axis, scales, 1.0)),
    )


def _adaptive_average(values: Any, size: list[int]) -> Any:
    if list(size) == [1, 1]:
        return op.ReduceMean(values, _constant([-2, -1]))
    return _by_matrices(values, 2, lambda x, axis: _aten.adaptive_avg_pool2d(x, _only(axis, size, 2)))


def _write_slice(
    values: Any, part: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    length = values.shape[dim]
    written = range(length)[start:end:step]
    if step > 1:
        places = torch.arange(length)
        places[start:end:step] = length + torch.arange(len(written))
        return op.Gather(op.Concat(values, part, axis=dim), _constant(places), axis=dim)
    parts = [part]
    if written.start > 0:
        parts.insert(0, op.Slice(values, [0], [written.start], [dim]))
    if written.start + len(written) < length:
        parts.append(op.Slice(values, [written.start + len(written)], [length], [dim]))
    return op.Concat(*parts, axis=dim)


def _write_index(values: Any, part: Any, dim: int, index: int) -> Any:
    start = index % values.shape[dim]
    return _write_slice(values, op.Unsqueeze(part, [dim]), dim, start, start + 1)


def _hypotenuse(x: Any, y: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y)))


def without_einsum(program: ExportedProgram) -> ExportedProgram:
    """TensorRT's Einsum takes few equations, so PyTorch writes it as matrix products."""
    einsum = _aten.einsum.default
    if all(node.target is not einsum for node in program.graph.nodes):
        return program
    return program.run_decompositions({einsum: torch.export.default_decompositions()[einsum]})


def _translating(kind: Any) -> Callable[..., Any]:
    return lambda *arguments: _resize(kind, *arguments)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(_aten, name).vec: _translating(getattr(_aten, name).vec) for name in _RESIZES},
    _aten.adaptive_avg_pool2d.default: _adaptive_average,
    _aten._adaptive_avg_pool2d.default: _adaptive_average,
    _aten.slice_scatter.default: _write_slice,
    _aten.select_scatter.default: _write_index,
    _aten.hypot.default: _hypotenuse,
}
