"""An ONNX file as a PyTorch module, so that every option and check applies to it as to any other model."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from ..edge.backends.cpu.session import session
from ..edge.errors import CheckFailed, InputError
from ..edge.graph.importing import import_model, load_model, origin_of, set_dropouts
from ..edge.graph.in_torch import Operation, TorchGraph, operation
from ..edge.graph.network import Graph, Node

_LIMIT = 1e-4


class OnnxFile(nn.Module):
    """It returns a dict of the file's outputs. Its layers `dropout.0`, `dropout.1`, ... are the Dropout nodes."""

    def __init__(self, path: Path | str) -> None:
        super().__init__()
        self.path, self._model = Path(path), load_model(Path(path))
        self._dropouts = [nn.Dropout() for node in self._model.graph if node.op_type == "Dropout"]
        self.dropout = nn.ModuleList(self._dropouts)
        self._names = [str(value.name) for value in self._model.graph.outputs]
        self._graphs: dict[tuple[int, ...], TorchGraph] = {}

    def forward(self, values: Tensor) -> dict[str, Tensor]:
        # A file may leave sizes open, so it is read when its input is known.
        if (shape := tuple(values.shape)) not in self._graphs:
            self._graphs[shape] = self._read(values.detach().numpy())
        graph = self._graphs[shape]
        return dict(zip(self._names, graph({graph.graph.inputs[0]: values}), strict=True))

    def _read(self, values: np.ndarray) -> TorchGraph:
        model = self._model.clone()
        (source,) = model.graph.inputs
        stated = list(source.shape or values.shape)
        sizes = zip(stated, values.shape, strict=False)
        if len(stated) != values.ndim or any(isinstance(own, int) and own != given for own, given in sizes):
            raise InputError(
                f"{self.path} takes {source.shape}, and gets {list(values.shape)}. "
                "Check --front-end, --image-shape and --preprocess."
            )
        source.shape = ir.Shape(values.shape)
        set_dropouts(model, on=False)
        feeds = {source.name: values.astype((source.dtype or ir.DataType.FLOAT).numpy())}
        wanted = session(ir.to_proto(model).SerializeToString(), 1).run(None, feeds)
        set_dropouts(model, on=True)
        graph = import_model(model, lambda node: f"node {node.name} of {self.path.name}")

        undropped = TorchGraph(graph, translate=self._without_dropout)
        for name, got, own in zip(
            self._names, undropped({graph.inputs[0]: torch.tensor(values)}), wanted, strict=True
        ):
            if not np.allclose(got, np.asarray(own), rtol=_LIMIT, atol=_LIMIT, equal_nan=True):
                raise CheckFailed(
                    f"we read {self.path} wrongly: its output {name} differs from ONNX Runtime's. "
                    "Export from the network's PyTorch source."
                )
        layers = dict(
            zip((node for node in graph.nodes if node.op == "Dropout"), self._dropouts, strict=False)
        )
        for node, layer in layers.items():
            layer.p = round(graph.constants[node.inputs[1]].item(), 7) if node.inputs[1] else 0.5

        def translate(graph: Graph, node: Node) -> Operation | None:
            return (lambda x, *_: layers[node](x)) if node in layers else operation(graph, node)

        return TorchGraph(graph, translate=translate)

    def _without_dropout(self, graph: Graph, node: Node) -> Operation:
        if node.op == "Dropout" and not node.is_later_result:
            return lambda x, *_: x
        if found := operation(graph, node):
            return found
        raise InputError(
            f"{origin_of(node.output)} is a kind of {node.op} that we cannot read from a file. "
            "Export from the network's PyTorch source."
        )
