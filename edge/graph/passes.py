"""The T passes of a graph: which tensors differ between them, and the statistics taken over them."""

from dataclasses import replace

import numpy as np

from ..bundle import Spread
from ..uncertainty import MASK_THRESHOLD
from .network import INPUT, Graph, integers, scalar

PASS_OUTPUTS = ["images", "probabilities"]
STATISTICS = ["image", "probability", "spread", "conservative_mask"]


def mask_inputs(graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name != INPUT]


def per_pass(graph: Graph) -> set[str]:
    """The tensors that a mask can reach. All others are the same in every pass, and are computed once."""
    return graph.reached_from(mask_inputs(graph))


def with_passes(graph: Graph, passes: int, varying: set[str] | None = None) -> Graph:
    """The same network with `passes` along the first axis of the `varying` tensors, by default `per_pass`."""
    varying = per_pass(graph) if varying is None else varying
    before = graph.shapes[mask_inputs(graph)[0]][0]
    new, producers = graph.emptied(), graph.producers()
    for name in varying:
        first, *rest = graph.shapes[name]
        new.shapes[name] = (first // before * passes, *rest)

    def repeated(name: str) -> str:
        if name in varying:
            return name
        if name.startswith("repeated_"):
            name = producers[name].inputs[0]
        if passes == 1:
            return name
        shape = (passes, *graph.shapes[name][1:])
        output = f"repeated_{len(new.nodes)}_{passes}"
        return new.add("Expand", name, integers(shape), shape=shape, output=output)

    for node in graph.nodes:
        if node.output in varying and node.op in ("Reshape", "Expand"):
            node = replace(node, inputs=(node.inputs[0], new.name_of(integers(new.shapes[node.output]))))
        elif node.output in varying and node.op == "Concat":  # The one operator that does not broadcast.
            node = replace(node, inputs=tuple(map(repeated, node.inputs)))
        new.nodes.append(node)
    return new.pruned()


def split(graph: Graph) -> tuple[Graph, Graph]:
    """The part that runs once, and the part that runs in each pass, which takes the outputs of the first."""
    varying = per_pass(graph)
    needed = [name for node in graph.nodes if node.output in varying for name in node.inputs] + graph.outputs
    shared = [name for name in dict.fromkeys(needed) if name and name not in {*varying, *graph.constants}]
    once = replace(graph, inputs=[INPUT], outputs=shared)
    return once.pruned(), replace(graph, inputs=shared + mask_inputs(graph)).pruned()


def with_statistics(graph: Graph, spread: Spread) -> Graph:
    """The graph with its passes reduced, in float32, to the four maps of STATISTICS."""
    graph = graph.copy()
    images, probabilities = graph.outputs
    passes, *shape = graph.shapes[images]

    def over_passes(op: str, name: str, output: str | None = None) -> str:
        return graph.add(op, name, integers([0]), keepdims=0, shape=shape, output=output)

    def mean(name: str, divisor: int, output: str) -> str:
        return graph.add("Mul", over_passes("ReduceSum", name), scalar(1 / divisor), output=output)

    deviation = graph.add("Sub", images, mean(images, passes, "image"))
    variance = mean(graph.add("Mul", deviation, deviation), max(passes - spread.ddof, 1), "variance")
    graph.add("Sqrt" if spread.kind == "std" else "Identity", variance, output="spread")
    mean(probabilities, graph.shapes[probabilities][0], "probability")
    highest = over_passes("ReduceMax", probabilities)
    graph.add("Greater", highest, scalar(MASK_THRESHOLD), output="conservative_mask", dtype=np.bool_)
    graph.outputs = list(STATISTICS)
    return graph
