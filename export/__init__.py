"""A trained PyTorch network to a bundle."""

from .exporter import export_bundle
from .network import Network
from .onnx_file import OnnxFile

__all__ = ["Network", "OnnxFile", "export_bundle"]
