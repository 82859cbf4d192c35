"""Exact rewrites of any network's graph: they change its cost, and not what it computes."""

from dataclasses import replace

import numpy as np

from .network import Graph, Node
from .passes import per_pass

# f(a x) = a f(x) for a > 0, so a scale can wait until the convolution after them.
_HOMOGENEOUS = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "Resize")


def rewrite(graph: Graph) -> Graph:
    return fold_scales(split_concatenations(fold_norms(graph)))


def _by_channel(graph: Graph, node: Node) -> tuple[str, np.ndarray] | None:
    """The other operand and the constant, if the node adds or multiplies by one number for each channel."""
    shape = graph.shapes[node.output]
    if node.op not in ("Add", "Mul") or len(shape) != 4:
        return None
    for name, other in (node.inputs, node.inputs[::-1]):
        if other in graph.constants and graph.shapes[name] == shape:
            batch, _, *size = (1, 1, 1, 1, *graph.shapes[other])[-4:]
            if (batch, *size) == (1, 1, 1):
                return name, np.broadcast_to(graph.constants[other].ravel(), shape[1])
    return None


def fold_norms(graph: Graph) -> Graph:
    """A scale or shift of each channel right after a convolution, as a batch norm is, joins its weights."""
    new, uses, convolutions = graph.emptied(), graph.uses(), {}
    for node in graph.nodes:
        name, values = _by_channel(graph, node) or ("", np.empty(0))
        if name in convolutions and uses[name] == 1:
            before = convolutions[name]
            weights, bias = (new.constants[each] for each in before.inputs[1:])
            if node.op == "Mul":
                weights = weights * values.reshape(-1, *[1] * (3 if before.op == "Conv" else 2))
            bias = bias * values if node.op == "Mul" else bias + values
            inputs = (before.inputs[0], new.name_of(weights), new.name_of(bias))
            node = replace(before, inputs=inputs, output=node.output)
        if new.is_layer(node) and (node.op == "Conv" or node.attributes["group"] == 1):
            convolutions[node.output] = node
        new.nodes.append(node)
    return new.pruned()


def split_concatenations(graph: Graph) -> Graph:
    """conv(concat(up, skip)) = conv_a(up) + conv_b(skip), of which the second term then runs once."""
    new, producers, varying = graph.emptied(), graph.producers(), per_pass(graph)
    for node in graph.nodes:
        joined = producers.get(node.inputs[0])
        fits = graph.is_layer(node) and node.attributes["group"] == 1 and node.output in varying
        if not (fits and joined and joined.op == "Concat" and joined.attributes["axis"] == 1):
            new.nodes.append(node)
            continue
        weights, bias = (graph.constants[name] for name in node.inputs[1:])
        ends = np.cumsum([graph.shapes[name][1] for name in joined.inputs])
        parts = np.split(weights, ends[:-1], axis=1 if node.op == "Conv" else 0)
        shape, total = graph.shapes[node.output], None
        # The terms that run once are summed first.
        for name, part in sorted(zip(joined.inputs, parts, strict=True), key=lambda pair: pair[0] in varying):
            own_bias = np.zeros_like(bias) if total else bias
            term = new.add(node.op, name, part.copy(), own_bias, shape=shape, **node.attributes)
            total = new.add("Add", term, total) if total else term
        new.nodes[-1] = replace(new.nodes[-1], output=node.output)
    return new.pruned()


def fold_scales(graph: Graph) -> Graph:
    """A positive number that multiplies a tensor, as a dropout's 1 / (1 - p) does, joins the next weights."""
    new, varying = graph.emptied(), per_pass(graph)
    unscaled: dict[str, tuple[str, np.ndarray]] = {}
    for node in graph.nodes:
        factor = graph.constants.get(node.inputs[-1])
        if (
            node.op == "Mul"
            and node.output in varying
            and factor is not None
            and factor.ndim == 0
            and factor > 0
        ):
            unscaled[node.output] = (node.inputs[0], factor)
        elif node.inputs[0] in unscaled and (
            graph.is_layer(node) or (node.op in _HOMOGENEOUS and not node.is_later_result)
        ):
            (source, factor), (_, *others) = unscaled[node.inputs[0]], node.inputs
            if graph.is_layer(node):
                node = replace(
                    node, inputs=(source, new.name_of(graph.constants[others[0]] * factor), others[1])
                )
            else:  # Both forms are kept here, and pruning removes the one that nothing uses.
                shape = graph.shapes[node.output]
                unscaled[node.output] = (
                    new.add(node.op, source, *others, shape=shape, **node.attributes),
                    factor,
                )
        new.nodes.append(node)
    return new.pruned()
