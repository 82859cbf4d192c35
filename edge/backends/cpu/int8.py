"""8-bit integers, channels last: [height, width, channels]."""

from collections.abc import Mapping

import numpy as np

from ...graph.network import scalar
from ...graph.passes import per_pass
from ...graph.precision import quantised_weights
from .lowering import Convolution, Kernel, Layout, Lowering

_MICROSOFT = "com.microsoft:"


class Int8(Layout):
    def __init__(self, lowering: Lowering, ranges: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(lowering)
        self.ranges, self.varying = ranges, per_pass(self.source)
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
        channels_first = self.graph.transpose(self.names[name], (0, 3, 1, 2))
        self.graph.add("DequantizeLinear", channels_first, *self.steps[name], output=name)

    def convolve(self, convolution: Convolution, kernel: Kernel) -> str | None:
        source, output, addend = convolution.node.inputs[0], convolution.output, convolution.addend
        _, channels, *size = self.source.shapes[output]
        if source not in self.varying or not {convolution.node.output, output} <= self.ranges.keys():
            if not kernel.is_head or source not in self.names:
                return None
            pixels = self.graph.add("DequantizeLinear", self.names[source], *self.steps[source])
            return self.head(convolution, kernel, pixels)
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

    def mask(self, name: str, mask: str, output: str) -> str | None:
        if name not in self.names or self.steps[name][1] != 0:
            return None
        positions = np.broadcast_to(self.lowering.masks[mask], self.source.shapes[name])
        self.lowering.arrange_mask(mask, positions.transpose(0, 2, 3, 1))
        self.steps[output] = self.steps[name]
        return self.graph.add("Mul", self.names[name], mask, dtype=np.uint8)
