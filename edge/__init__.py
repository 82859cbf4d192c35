"""One frame to one result."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .acquisition import Acquisition, Frame
    from .bundle import Bundle
    from .errors import SonoedgeError
    from .readers import open_recording
    from .reconstructor import Reconstructor
    from .result import Result

# ONNX Runtime reads this once, when it is imported; without it, it reports to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = ["Acquisition", "Bundle", "Frame", "Reconstructor", "Result", "SonoedgeError", "open_recording"]

# Imported on first use, so that a client that only sends frames does not load a compiler and a runtime.
_HOME = {
    "Acquisition": ".acquisition",
    "Bundle": ".bundle",
    "Frame": ".acquisition",
    "Reconstructor": ".reconstructor",
    "Result": ".result",
    "SonoedgeError": ".errors",
    "open_recording": ".readers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOME[name], __name__), name)
