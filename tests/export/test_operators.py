"""Each operator that export accepts, before and after a dropout, against PyTorch in every runtime."""

from contextlib import closing
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sonoedge.edge.backends.cpu.backend import CpuNetwork
from sonoedge.edge.backends.cpu.session import session
from sonoedge.edge.backends.cuda.tensorrt_engine import build_engine
from sonoedge.edge.bundle import Spread
from sonoedge.edge.errors import InputError
from sonoedge.edge.graph.in_torch import TorchGraph
from sonoedge.edge.graph.network import INPUT, Graph
from sonoedge.edge.graph.precision import in_float16
from sonoedge.edge.masks import draw_masks
from sonoedge.export import Network
from sonoedge.export.network import Member
from sonoedge.export.rewrites import rewrite
from sonoedge.export.trace import trace

PASSES = 3


def written_in_place(x):
    x = x.clone()
    x[:, :, :2] = 0
    x[:, 1] *= 2
    x[..., 3:5] += x[..., :2]
    return x.abs_()


def norm(layer):
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


def flat(layer):
    return nn.Sequential(nn.Flatten(2), layer, nn.Unflatten(2, (-1, 1)))


OPERATIONS = {
    "arithmetic": lambda x: (
        (1 - x) * 3 / (x.abs() + 1) - torch.add(x, x.flip(2), alpha=2) + 2 / (x * x + 1) - (-x)
    ),
    "logarithms": lambda x: (
        (p := x**2 + 0.1).log() + p.log10() + p.log2() + p.log1p() + p.sqrt() + p.rsqrt() + p**0.3
    ),
    "waves": lambda x: (
        x.sin() + x.cos() + x.tanh() + x.erf() + x.exp() / 99 + x.sign() + torch.hypot(x, x + 1)
    ),
    "limits": lambda x: (
        x.clamp(-0.5, 0.5) + x.clamp(max=0) + x.clamp_min(0.1) + x.minimum(x * x) + x.floor() + x.ceil()
    ),
    "conditions": lambda x: (
        torch.where(x > 0.2, x, 0.5) + (x <= -0.3).float() + x.masked_fill(x < 0.1, 2) * (x == 0)
    ),
    "activations": lambda x: (
        F.leaky_relu(x, 0.2) + F.elu(x) + F.gelu(x) + F.gelu(x, approximate="tanh") + F.silu(x)
    ),
    "more activations": lambda x: (
        F.relu6(x) + F.hardswish(x) + F.softplus(x) + F.mish(x) + F.selu(x) + x.softmax(1)
    ),
    "prelu": nn.PReLU(4),
    "normalising": lambda x: (
        (x - x.mean()) / x.std() + x / x.abs().max() + x / x.abs().amax((2, 3), True) - x.min()
    ),
    "reductions": lambda x: (
        x.sum(1, True) + x.var(2, unbiased=False)[:, :, None] + x.max(3, True).values + x.norm() / 99
    ),
    "slices": lambda x: torch.cat([x[:, 1:3, ::2, 1:], x[:, :1, 6:, :-1], x[:, -1, :6, 1:].unsqueeze(1)], 1),
    "splits": lambda x: torch.stack([*x.unbind(1), *(half.sum(1) for half in x.chunk(2, 1))], 1),
    "transposes": lambda x: x.transpose(2, 3).permute(0, 2, 1, 3).contiguous(),
    "indexing": lambda x: x[:, [2, 0]].index_select(3, torch.tensor([1, 1, 5])).roll(1, 2),
    "writes in place": written_in_place,
    "constants": lambda x: (
        x * torch.linspace(1, 2, 12)[:, None] + torch.ones_like(x) + x[:, :1].expand(-1, 4, -1, -1)
    ),
    "doubles": lambda x: (x.double() * 2).float(),
    "pads": lambda x: F.pad(
        F.pad(F.pad(x, (1, 2, -1, 3), value=0.5), (2, 0, 1, 1), "reflect"), (0, 1, 2, 0), "replicate"
    ),
    "pooling": lambda x: F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 2) + F.adaptive_avg_pool2d(x, 1),
    "odd pooling": lambda x: (
        F.max_pool2d(x[:, :, 1:], 2, ceil_mode=True) + F.adaptive_avg_pool2d(x[:, :, 1:], (6, 4))
    ),
    "doubling": lambda x: sum(
        F.interpolate(x, scale_factor=2, **how)
        for how in (
            {},
            {"mode": "bilinear"},
            {"mode": "bilinear", "align_corners": True},
            {"mode": "bicubic"},
        )
    ),
    "any size": lambda x: sum(
        F.interpolate(x, (5, 11), mode=mode, antialias=soft)
        for mode, soft in [
            ("nearest", False),
            ("nearest-exact", False),
            ("bilinear", False),
            ("bilinear", True),
            ("area", False),
        ]
    ),
    "odd factor": lambda x: F.interpolate(x, scale_factor=(0.7, 1.05), mode="bilinear"),
    "pixel shuffle": nn.PixelShuffle(2),
    "odd convolutions": nn.Sequential(
        nn.Conv2d(4, 6, (3, 1), stride=(2, 1), padding=(2, 0), dilation=2),
        nn.Conv2d(6, 6, 3, padding="same", groups=3, padding_mode="reflect"),
        nn.Conv2d(6, 17, 2),
        nn.Conv2d(17, 2, 1, stride=2),
    ),
    "odd transposed convolutions": nn.Sequential(
        nn.ConvTranspose2d(4, 18, 3, 2, 1, output_padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(18, 4, (4, 3), (2, 1), 1),
        nn.ConvTranspose2d(4, 2, (2, 1), (2, 1)),
        nn.ConvTranspose2d(2, 2, 1, 2, output_padding=1),
        nn.ConvTranspose2d(2, 2, 2, groups=2),
    ),
    "resizing between convolutions": nn.Sequential(
        nn.Conv2d(4, 5, 1),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(5, 5, 3, padding=1),
        nn.LeakyReLU(),
        nn.UpsamplingBilinear2d(scale_factor=2),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Upsample(scale_factor=(1, 3), mode="bilinear"),
    ),
    "one dimension": flat(
        nn.Sequential(nn.Conv1d(4, 3, 5, 2), nn.Upsample(20, mode="linear"), nn.MaxPool1d(2))
    ),
    "norms": nn.Sequential(
        *map(
            norm, (nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm(8))
        )
    ),
    "dense": nn.Sequential(nn.Flatten(), nn.Linear(384, 6), nn.Unflatten(1, (1, 2, 3)), nn.Linear(3, 5)),
}


class Around(nn.Module):
    def __init__(self, operation):
        super().__init__()
        self.operation = operation

    def forward(self, x):
        both = self.operation(x) + self.operation(F.dropout(x, 0.3)) / 2
        return both.flatten(1, 2), both.flatten(1, 2) / 2


def exported(model, values):
    member = Member(Network(model), model, values)
    stored = rewrite(trace(member), PASSES).to_onnx(with_shapes=True)
    return member, member.dropouts, Graph.from_onnx(stored)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operator(name):
    traced_on, values = np.random.default_rng(0).normal(size=(2, 4, 12, 8)).astype(np.float32)
    network, dropouts, graph = exported(Around(OPERATIONS[name]), traced_on)
    masks = draw_masks(dropouts, PASSES, 0)
    wanted, feeds = network.samples(values, masks), {INPUT: values[None], **masks}
    front_end = SimpleNamespace(image_shape=wanted.shape[2:])
    manifest = SimpleNamespace(passes=PASSES, seed=0, dropouts=dropouts, spread=Spread(), front_end=front_end)
    with closing(CpuNetwork(graph, manifest, "float32", 1)) as cpu:
        cpu(values)
    tensors = {key: torch.from_numpy(array) for key, array in feeds.items()}
    for got in (list(cpu.samples.values()), session(graph, 1).run(None, feeds), TorchGraph(graph)(tensors)):
        np.testing.assert_allclose(np.stack(got), wanted, atol=5e-5, rtol=1e-5)
    half = in_float16(graph, {})
    np.testing.assert_allclose(np.stack(TorchGraph(half)(tensors)), wanted, atol=0.02, rtol=0.01)
    if find_spec("tensorrt_rtx") and not find_spec("tensorrt"):
        assert build_engine(half.to_onnx())


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda x: torch.fft.fft(x).abs(), "uses _fft_r2c.*TensorRT"),
        (lambda x: x / x.median(), "uses median"),
        (lambda x: x.sort().values, "uses sort"),
        (lambda x: x / x.max() if x.max() > 0 else x, "no branches"),
        (lambda x: x + torch.randn(8), "random numbers"),
        (lambda x: F.alpha_dropout(x, 0.5, True), "alpha dropout"),
        (lambda x: x.long().float(), "int64 result"),
        (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), "uses "),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_layer(operation, message):
    model = nn.Sequential(nn.Identity(), Around(operation))
    with pytest.raises(InputError, match=f"^layer 1 .*{message}"):
        exported(model, np.ones((4, 12, 8), np.float32))
