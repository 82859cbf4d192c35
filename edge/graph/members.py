"""The graphs of one or more models as the one graph of a bundle."""

from collections.abc import Sequence
from dataclasses import replace

from ..masks import mask_name
from .canonical import canonical
from .network import INPUT, Graph
from .passes import PASS_OUTPUTS, mask_inputs


def side_by_side(members: Sequence[Graph]) -> Graph:
    """Each member keeps masks of its own, numbered on from the last one's, and fills one row of each output."""
    joined = Graph(inputs=[INPUT], outputs=list(PASS_OUTPUTS))
    rows = []
    for index, member in enumerate(members):
        masks = {name: mask_name(len(joined.inputs) - 1 + i) for i, name in enumerate(mask_inputs(member))}
        names = {name: f"{name}_of_{index}" for name in member.shapes} | masks | {INPUT: INPUT, "": ""}
        joined.inputs += masks.values()
        joined.nodes += [
            replace(node, inputs=tuple(names[name] for name in node.inputs), output=names[node.output])
            for node in member.nodes
        ]
        joined.constants |= {names[name]: value for name, value in member.constants.items()}
        joined.shapes |= {names[name]: shape for name, shape in member.shapes.items()}
        joined.dtypes |= {names[name]: dtype for name, dtype in member.dtypes.items()}
        rows.append([names[name] for name in member.outputs])
    for output, parts in zip(PASS_OUTPUTS, zip(*rows, strict=True), strict=True):
        if len(parts) == 1:
            joined.add("Identity", *parts, output=output)
        else:
            joined.add(
                "Concat", *parts, axis=0, shape=(len(parts), *joined.shapes[parts[0]][1:]), output=output
            )
    return canonical(joined)
