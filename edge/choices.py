"""What a user may choose between. It imports nothing, so that the command line can list these at no cost."""

from typing import Literal

BackendName = Literal["auto", "tensorrt", "torch-cuda", "cpu"]
Precision = Literal["float32", "float16", "int8"]
MaskMode = Literal["fixed", "fresh"]
SpreadKind = Literal["std", "variance"]
FrontEndKind = Literal["focused", "das", "das-iq", "iq", "rf"]
SceneKind = Literal["tissue", "thesis", "photoacoustic"]
Lighting = Literal["even", "plain"]
"""Of a reference: as level as one angle's picture, or the bare mean that version 1 bundles were made for."""
MIN_PASSES, MAX_PASSES = 2, 64
DEFAULT_FRAMES = "tcp://127.0.0.1:5555"
DEFAULT_RESULTS = "tcp://127.0.0.1:5556"
