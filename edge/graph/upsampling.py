"""An exact rewrite that each backend applies or not: doubling, then a 3x3 convolution, as one operator."""

import numpy as np

from .network import Graph, Node, integers
from .passes import per_pass


def _doubling(graph: Graph, node: Node | None) -> tuple[np.ndarray | None, np.ndarray | None] | None:
    """Weights and bias if the node turns each pixel into its own 2x2 block; None for plain repetition."""
    if node is None or node.op not in ("ConvTranspose", "Resize") or len(graph.shapes[node.output]) != 4:
        return None
    before, after = graph.shapes[node.inputs[0]], graph.shapes[node.output]
    if after[2:] != (2 * before[2], 2 * before[3]):
        return None
    if node.op == "Resize":
        return (None, None) if node.attributes["mode"] == "nearest" else None
    if not graph.is_layer(node):
        return None
    weights, bias = (graph.constants[name] for name in node.inputs[1:])
    return (weights, bias) if _is_plain(node, kernel=2, stride=2, pad=0) else None


def _is_plain(node: Node, *, kernel: int, stride: int, pad: int) -> bool:
    wanted = {
        "kernel_shape": [kernel] * 2,
        "strides": [stride] * 2,
        "pads": [pad] * 4,
        "dilations": [1, 1],
        "group": 1,
    }
    return all(node.attributes[key] == value for key, value in wanted.items())


def _fused_weights(doubling: np.ndarray | None, convolution: np.ndarray) -> np.ndarray:
    outputs, channels = convolution.shape[:2]
    flipped = convolution[:, :, ::-1, ::-1].transpose(1, 0, 2, 3).reshape(channels, -1)
    fused = np.zeros((channels if doubling is None else len(doubling), outputs, 4, 4), np.float32)
    for row, column in np.ndindex(2, 2):
        part = flipped if doubling is None else np.ascontiguousarray(doubling[:, :, row, column]) @ flipped
        fused[:, :, row : row + 3, column : column + 3] += part.reshape(-1, outputs, 3, 3)
    return fused


def fuse_upsampling(graph: Graph) -> Graph:
    """Each such pair in one pass becomes a 4x4 transposed convolution of stride 2 and padding 1.

    New tensors are named after old ones, so that a bundle's INT8 ranges can refer to them.
    """
    new, producers, uses, varying = graph.emptied(), graph.producers(), graph.uses(), per_pass(graph)
    consumers = {name: node for node in graph.nodes for name in node.inputs}
    owed: dict[str, str] = {}
    for node in graph.nodes:
        first = producers.get(node.inputs[0])
        is_layer = node.op == "Conv" and graph.is_layer(node) and graph.shapes[node.output][0] == 1
        fits = is_layer and node.output in varying and _is_plain(node, kernel=3, stride=1, pad=1)
        if node.output in owed:
            each_pass, once = sorted(node.inputs, key=lambda name: name not in varying)
            once = new.add("Add", once, owed[node.output], output=f"{node.output}_once")
            new.add("Add", each_pass, once, output=node.output)
        elif fits and first and uses[first.output] == 1 and (doubling := _doubling(graph, first)):
            weights, bias = (graph.constants[name] for name in node.inputs[1:])
            shape = graph.shapes[node.output]
            operands = (first.inputs[0], _fused_weights(doubling[0], weights), bias)
            layout = {**node.attributes, "kernel_shape": [4, 4], "strides": [2, 2], "shape": shape}
            if doubling[1] is None or not doubling[1].any():
                new.add("ConvTranspose", *operands, output=node.output, **layout)
                continue
            # The first bias meets the zero padding, so it comes out as a map and not as one number a channel.
            ones = new.add("Expand", np.ones(1, np.float32), integers(map_ := (1, 1, *shape[2:])), shape=map_)
            kernel = np.einsum("oikl,i->okl", weights, doubling[1])[:, None]
            bias_map = f"{node.output}_bias"
            new.add("Conv", ones, kernel, 0 * bias, shape=(1, *shape[1:]), output=bias_map, **node.attributes)
            after = consumers.get(node.output)
            if (
                after
                and after.op == "Add"
                and uses[node.output] == 1
                and not varying.issuperset(after.inputs)
            ):
                once = next(name for name in after.inputs if name not in varying)
                if graph.shapes[once] == new.shapes[bias_map]:
                    owed[after.output] = bias_map  # It joins the skip's term, which is computed once.
                    new.add("ConvTranspose", *operands, output=node.output, **layout)
                    continue
            fused = new.add("ConvTranspose", *operands, output=f"{node.output}_fused", **layout)
            new.add("Add", fused, bias_map, output=node.output)
        else:
            new.nodes.append(node)
    return new.pruned()
