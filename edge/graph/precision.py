"""Lower precisions, derived from the bundle's float32 graph on the device."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Float32, Int8

from ..bundle import Manifest
from ..choices import Precision
from .network import CONVOLUTIONS, Graph
from .passes import mask_inputs, per_pass, with_passes, with_statistics

# These follow a convolution into half precision. The rest (sums, logarithms, sigmoids) stays in float32.
_SAFE_IN_HALF = {"Relu", "LeakyRelu", "Elu", "Add", "Mul", "Concat", "MaxPool", "Resize", "Pad", "Expand"}
_SMALLEST_HALF_SCALE = 1e-6


@np.errstate(over="ignore")  # A weight beyond float16 fails the parity check.
def in_float16(graph: Graph, int8_ranges: Mapping[str, tuple[float, float]]) -> Graph:
    """Convolutions and what joins them in float16, with explicit casts, as a strongly typed engine needs.

    A convolution that has ranges gets QuantizeLinear and DequantizeLinear, by which TensorRT runs it in INT8.
    """
    new, masks = graph.emptied(), mask_inputs(graph)
    mask_of = {node.output: node.inputs[0] for node in graph.nodes if node.inputs[0] in masks}
    resize_scales = {node.inputs[2] for node in graph.nodes if node.op == "Resize"}
    in_int8 = per_pass(graph).intersection(int8_ranges)
    halves: dict[str, str] = {}
    only_half: set[str] = set()

    def half(name: str) -> str:
        if name in graph.constants and (graph.constants[name].dtype != np.float32 or name in resize_scales):
            return name
        if name and name not in halves:
            constant = graph.constants.get(name)
            halves[name] = (
                new.cast(mask_of.get(name, name), np.float16)
                if constant is None
                else new.name_of(constant.astype(np.float16))
            )
        return name and halves[name]

    def single(name: str) -> str:
        if name in only_half:
            only_half.remove(name)
            new.cast(halves[name], np.float32, output=name)
        return name

    born_half: set[str] = set()
    for node in graph.nodes:
        computed = [name for name in node.inputs if name and name not in graph.constants]
        follows = (
            node.op in _SAFE_IN_HALF
            and not node.is_later_result
            and all(name in born_half or name in mask_of for name in computed)
        )
        if node.op in CONVOLUTIONS or (follows and computed):
            inputs = list(map(half, node.inputs))
            if graph.is_layer(node) and node.output in in_int8 and node.attributes["group"] == 1:
                axis = CONVOLUTIONS.index(node.op)
                largest_weights = 127 * quantised_weights(graph.constants[node.inputs[1]], axis)[1]
                inputs[0] = _marked_for_int8(new, inputs[0], np.abs(int8_ranges[node.inputs[0]]).max())
                inputs[1] = _marked_for_int8(new, inputs[1], largest_weights, axis)
            shape = graph.shapes[node.output]
            halves[node.output] = new.add(node.op, *inputs, shape=shape, dtype=np.float16, **node.attributes)
            born_half.add(node.output)
            only_half.add(node.output)
        else:
            new.nodes.append(replace(node, inputs=tuple(map(single, node.inputs))))
    for name in graph.outputs:
        single(name)
    return new.pruned()


def quantised_weights(
    weights: np.ndarray, axis: int
) -> tuple[Int8[np.ndarray, "..."], Float32[np.ndarray, " n"]]:
    """Symmetric, with one scale for each index along `axis`."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scales = np.maximum(np.abs(weights).max(axis=others, keepdims=True), np.float32(1e-12)) / np.float32(127)
    return (weights / scales).round().astype(np.int8), scales.ravel()


def int8_tensors(graph: Graph) -> list[str]:
    """The tensors of a pass whose ranges INT8 needs.

    The last convolutions stay in floats: eight bits are too few for the spread of a logit.
    """
    varying, names = per_pass(graph), []
    convolutions = [node for node in graph.nodes if graph.is_layer(node) and node.output in varying]
    feeding = replace(graph, outputs=[node.inputs[0] for node in convolutions]).pruned()
    for node in feeding.nodes:
        if node.output in varying and node.op != "Cast":
            names += [name for name in (*node.inputs, node.output) if name and name not in graph.constants]
    return [name for name in dict.fromkeys(names) if graph.dtype(name) == np.float32]


def _marked_for_int8(graph: Graph, name: str, largest: np.ndarray, axis: int = 0) -> str:
    scale = np.asarray(np.maximum(largest / 127, _SMALLEST_HALF_SCALE), np.float16)
    zero = np.zeros(scale.shape, np.int8)
    quantised = graph.add("QuantizeLinear", name, scale, zero, axis=axis, dtype=np.int8)
    return graph.add("DequantizeLinear", quantised, scale, zero, axis=axis, dtype=np.float16)


def gpu_graph(graph: Graph, manifest: Manifest, precision: Precision) -> Graph:
    graph = with_passes(graph, manifest.rounds)
    if precision != "float32":
        graph = in_float16(graph, manifest.int8_ranges if precision == "int8" else {})
    return with_statistics(graph, manifest.spread)
