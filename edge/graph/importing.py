"""An ONNX model from anywhere as a canonical Graph. It needs the export extra, and serving never imports it."""

import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common
from onnxscript import optimizer

from ..errors import InputError
from .canonical import canonical
from .network import OPSET, Graph

_RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def origin_of(tensor: str) -> str:
    """The words that `import_model` was given for the node which makes this tensor."""
    return tensor.rpartition("|")[0] or "the network"


def load_model(path: Path) -> ir.Model:
    """A file with one input, in our opset or a later one, whose batch norms use their stored statistics."""
    try:
        model = ir.from_proto(onnx.load(path, format="protobuf"))
        optimizer.inline(model)
        for node in model.graph:
            if node.op_type == "BatchNormalization":
                node.attributes.pop("training_mode", None)
                node.resize_outputs(1)
        if model.opset_imports[""] < OPSET:
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
    except (DecodeError, KeyError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} cannot be read as an ONNX model: {' '.join(str(error).split())}") from None
    common.RemoveInitializersFromInputsPass()(model)
    if len(model.graph.inputs) != 1:
        names = ", ".join(str(each.name) for each in model.graph.inputs)
        raise InputError(f"{path} takes the inputs {names}, and a front end gives one.")
    return model


def set_dropouts(model: ir.Model, *, on: bool) -> None:
    """A Dropout node that is off does not outlast `import_model`."""
    for node in [node for node in model.graph if node.op_type == "Dropout"]:
        mode = ir.node("Constant", [], {"value": ir.tensor(on, ir.DataType.BOOL)})
        model.graph.insert_before(node, mode)
        node.resize_inputs(3)
        node.replace_input_with(2, mode.outputs[0])


def import_model(model: ir.Model, origin: Callable[[ir.Node], str]) -> Graph:
    """The inputs must have fixed shapes. `origin` says in words where a node came from. This changes `model`."""
    optimizer.inline(model)
    optimizer.fold_constants(
        model, onnx_shape_inference=True, output_size_limit=sys.maxsize, should_fold=_always
    )
    common.RemoveUnusedNodesPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    if not all(_is_fixed(value) for node in model.graph for value in node.outputs):
        common.ShapeInferencePass()(model)
    for index, node in enumerate(model.graph):
        if node.op_type in _RANDOM:
            raise InputError(
                f"{origin(node)} draws random numbers in another way than a dropout. Remove that."
            )
        if node.domain or any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values()):
            raise InputError(f"{origin(node)} uses {node.op_type}, which no backend runs.")
        for place, value in enumerate(node.outputs):
            if (value.uses() or value.is_graph_output()) and not _is_fixed(value):
                raise InputError(
                    f"{origin(node)} uses {node.op_type}, the size of whose result depends on the values. Every "
                    "backend needs fixed sizes: use torch.where in place of indexing by a condition."
                )
            if value.name:
                value.name = f"{origin(node)}|{node.op_type}_{index}_{place}"
    return canonical(Graph.from_onnx(ir.to_proto(model).SerializeToString()).pruned())


def _always(_: ir.Node) -> bool:
    return True


def _is_fixed(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.shape is not None and value.shape.is_static()
