"""A trained PyTorch network to a bundle."""

from .exporter import export_bundle
from .network import Network

__all__ = ["Network", "export_bundle"]
