"""Exports a small untrained network that allows INT8, which the shipped one does not: small_bundle.py FOLDER"""

import sys
from pathlib import Path

import torch

from sonoedge.edge.acquisition import Acquisition
from sonoedge.edge.front_ends.features import CHANNELS
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.export import export_bundle
from sonoedge.simulation.scenes import simulate_like
from sonoedge.training.network import THESIS_DROPOUT, DualBranchUNet

torch.manual_seed(0)
model = DualBranchUNet(CHANNELS, [4, 8, 8, 8, 20], [20, 8, 16, 16], 1, THESIS_DROPOUT)
# With PyTorch's own start the signal dies out, and rounding would be most of the spread.
for layer in model.modules():
    if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
        torch.nn.init.kaiming_normal_(layer.weight, a=1)
torch.nn.init.constant_(model.mask_head.bias, -8)
acquisition = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=3e-4)
export_bundle(
    model,
    Path(sys.argv[1]),
    FrontEndSpec(kind="focused", image_shape=(128, 64)),
    examples=[simulate_like(acquisition, (400, 32), 0)],
    precision="int8",
)
