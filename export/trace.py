"""One pass of a network as a graph, through PyTorch's own translator."""

import ast
import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import onnx_ir as ir
import torch
from torch import Tensor, nn

from ..edge.errors import InputError
from ..edge.graph.importing import import_model
from ..edge.graph.network import INPUT, OPSET, Graph
from ..edge.graph.translations import TRANSLATIONS, without_einsum
from ..edge.masks import mask_name
from .constants import NotedConstants, ReplayedConstants
from .network import LayerFailed, Member
from .stages import in_words, layer_name


class _Traced(nn.Module):
    def __init__(self, member: Member, masks: list[Tensor]) -> None:
        super().__init__()
        floats = [mask.float() for mask in masks]
        with NotedConstants([member.example, *floats]) as noted:
            member(member.example, *floats)
        self.member, self.constants = member, lambda: ReplayedConstants(noted.values)

    def forward(self, values: Tensor, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        with self.constants():
            return self.member(values, *(mask.float() for mask in masks))


@contextmanager
def _quietly() -> Iterator[None]:
    """The translator tells of its own internals at length. What concerns the user is raised."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _origin(node: ir.Node) -> str:
    paths = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
    inner = [path.partition("stages.")[2] for path in paths if "stages." in path]
    return in_words(layer_name(inner[-1])) if inner else "the network"


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")


def trace(member: Member) -> Graph:
    """The network at batch 1, with a mask input in place of each dropout. `member` forgets those left unused."""
    masks = [torch.ones(1, *dropout.shape, dtype=torch.uint8) for dropout in member.dropouts]
    traced = _Traced(member, masks)
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(traced, (member.example, masks), strict=False)
            translated = torch.onnx.export(
                without_einsum(program),
                input_names=[INPUT, *map(mask_name, range(len(masks)))],
                opset_version=OPSET,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
            assert translated
            graph = import_model(translated.model, _origin)
    except LayerFailed as error:  # It has run before, so it is the tracing that it cannot bear.
        raise InputError(
            f"{in_words(error.layer)} needs the values of a tensor in Python, as `if`, `.item()` and NumPy do, "
            f"and a graph has no branches. Keep them a tensor, with torch.where or clamp ({_root_cause(error)})."
        ) from error
    except torch.onnx.OnnxExporterError as error:
        named = re.search(r"torch\.ops\.(\w+\.\w+)", str(error.__cause__))
        raise InputError(
            f"PyTorch cannot translate {named[1] if named else 'the network'} to ONNX, so no backend can run it. "
            f"Write it with other operators ({_root_cause(error)})."
        ) from error
    used = graph.uses()
    member.keep_dropouts([name in used for name in graph.inputs[1:]])
    graph.inputs = [name for name in graph.inputs if name == INPUT or name in used]
    return graph
