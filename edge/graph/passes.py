"""The T passes of a graph: which tensors differ between them, and the statistics taken over them."""

from dataclasses import replace

import numpy as np

from ..bundle import Spread
from ..uncertainty import MASK_THRESHOLD
from .batching import batched
from .network import INPUT, Graph, integers, scalar

PASS_OUTPUTS = ["images", "probabilities"]
STATISTICS = ["image", "probability", "spread", "conservative_mask"]


def mask_inputs(graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name != INPUT]


def per_pass(graph: Graph) -> set[str]:
    """The tensors that a mask can reach. All others are the same in every pass, and are computed once."""
    return graph.reached_from(mask_inputs(graph))


def one_pass(graph: Graph) -> Graph:
    """A bundle's graph. Version 1 stored all T passes, always along the first axis, and this undoes that."""
    passes = next((graph.shapes[name][0] for name in mask_inputs(graph)), 1)
    if passes == 1:
        return graph
    new, varying = graph.emptied(), per_pass(graph)
    repeated = {node.output: node.inputs[0] for node in graph.nodes if node.output.startswith("repeated_")}
    for name in varying:
        first, *rest = graph.shapes[name]
        new.shapes[name] = (first // passes, *rest)
    for node in graph.nodes:
        inputs = tuple(repeated.get(name, name) for name in node.inputs)
        if node.output in varying and node.op in ("Reshape", "Expand"):
            inputs = (inputs[0], new.name_of(integers(new.shapes[node.output])))
        new.nodes.append(replace(node, inputs=inputs))
    return new.pruned()


def with_passes(graph: Graph, passes: int) -> Graph:
    """The same network with that many passes along the first axis of each tensor that a mask reaches."""
    graph = one_pass(graph)
    return graph if passes == 1 else batched(graph, passes, per_pass(graph))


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
