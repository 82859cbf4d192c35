"""8-bit integers, channels last: [height, width, channels]."""

from collections.abc import Mapping

import numpy as np

from .cpu_lowering import Convolution, Kernel, Layout, Lowering, MaskLayout
from .graph import scalar
from .precision import quantised_weights

_MICROSOFT = "com.microsoft:"


class Int8(Layout):
    def __init__(self, lowering: Lowering, ranges: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(lowering)
        self.ranges = ranges
        self.steps: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """Scale and zero point of each tensor that has been emitted."""

    def _step(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = min(self.ranges[name][0], 0), max(self.ranges[name][1], 1e-6)
        scale = (highest - lowest) / 255
        return self.steps.setdefault(name, (scalar(scale), np.array(round(-lowest / scale), np.uint8)))

    def pack(self, name: str) -> str:
        quantised = self.graph.add("QuantizeLinear", name, *self._step(name), dtype=np.uint8)
        return self.graph.transpose(quantised, (0, 2, 3, 1))

    def unpack(self, name: str) -> None:
        if self.graph.dtype(self.names[name]) == np.float32:
            self.graph.transpose(self.names[name], (0, 3, 1, 2), output=name)
        else:
            first = self.graph.transpose(self.names[name], (0, 3, 1, 2))
            self.graph.add("DequantizeLinear", first, *self.steps[name], output=name)

    def convolve(self, convolution: Convolution, kernel: Kernel) -> str | None:
        source, output, addend = convolution.node.inputs[0], convolution.output, convolution.addend
        _, channels, *size = self.source.shapes[output]
        if convolution.node.output not in self.ranges:
            return self._head(convolution, kernel) if source in self.steps else None
        packed = self.packed(source)
        weights, weight_scales = quantised_weights(kernel.weights.reshape(-1, *kernel.weights.shape[2:]), 0)
        bias = np.tile(kernel.bias, len(kernel.weights)) / (weight_scales * self.steps[source][0])
        # A ReLU costs nothing: its range starts at zero, where the integers saturate.
        step = self._step(convolution.node.output if addend else output)
        result = self.graph.add(
            _MICROSOFT + "QLinearConv",
            *(packed, *self.steps[source]),
            *(weights, weight_scales, np.zeros(len(weights), np.int8)),
            *(*step, np.clip(bias.round(), -(2**30), 2**30).astype(np.int32)),
            shape=(1, *kernel.size, len(weights)),
            dtype=np.uint8,
            channels_last=1,
            **kernel.attributes,  # pyright: ignore[reportArgumentType]
        )
        if kernel.pixels:
            phase, row, column = kernel.pixels
            rows = (row * kernel.size[1] + column) * len(kernel.weights) + phase
            result = self.gather_rows(result, rows, channels, (1, *size, channels))
        if addend:
            operands = (result, *step, self.packed(addend), *self.steps[addend], *self._step(output))
            result = self.graph.add(_MICROSOFT + "QLinearAdd", *operands, dtype=np.uint8)
        return result

    def _head(self, convolution: Convolution, kernel: Kernel) -> str | None:
        """A last 1x1 layer gives floats: eight bits are too few for the spread of a logit."""
        source = convolution.node.inputs[0]
        shape = self.source.shapes[convolution.output]
        same_size = shape[2:] == self.source.shapes[source][2:]
        if kernel.weights.shape[3:] != (1, 1) or not same_size or convolution.addend or convolution.relu:
            return None
        values = self.graph.add("DequantizeLinear", self.names[source], *self.steps[source])
        matrix = np.ascontiguousarray(kernel.weights[0, :, :, 0, 0].T)
        product = self.graph.add("MatMul", values, matrix, shape=(1, *shape[2:], shape[1]))
        return self.graph.add("Add", product, kernel.bias)

    def mask(self, name: str, mask: str, output: str) -> str | None:
        if name not in self.steps or self.steps[name][1] != 0:
            return None
        positions = np.broadcast_to(self.lowering.masks[mask].positions, self.source.shapes[name])
        self.lowering.arrange_mask(mask, MaskLayout(positions.transpose(0, 2, 3, 1), kept=0xFF))
        self.steps[output] = self.steps[name]
        return self.graph.add("BitwiseAnd", self.names[name], mask, dtype=np.uint8)
