"""Each operator that export accepts, before and after a dropout, against PyTorch in every runtime."""

from contextlib import closing
from importlib.util import find_spec
from itertools import batched

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sonoedge.edge.backends.cpu.backend import CpuNetwork
from sonoedge.edge.backends.cpu.session import session
from sonoedge.edge.backends.cuda.tensorrt_engine import build_engine
from sonoedge.edge.bundle import Manifest
from sonoedge.edge.errors import InputError
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.edge.graph.in_torch import TorchGraph
from sonoedge.edge.graph.network import INPUT, OPSET, Graph
from sonoedge.edge.graph.passes import with_passes
from sonoedge.edge.graph.precision import in_float16
from sonoedge.edge.graph.rewrites import rewrite
from sonoedge.edge.graph.support import NOT_IN_TENSORRT, lacking_in_tensorrt
from sonoedge.edge.masks import draw_masks
from sonoedge.export import Network
from sonoedge.export.ensemble import Ensemble

PASSES = 3


def written_in_place(x):
    x = x.clone()
    x[:, :, :2] = 0
    x[:, 1] *= 2
    x[..., 3:5] += x[..., :2]
    x[:, :, 1::3] = x[:, :, :4]
    x[x < -1] = 0.5
    return x.abs_()


def norm(layer):
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


def flat(layer):
    return nn.Sequential(nn.Flatten(2), layer, nn.Unflatten(2, (-1, 1)))


class Attention(nn.Module):
    """With the batch as the second axis, and dropouts of its own."""

    def __init__(self):
        super().__init__()
        self.heads, self.layer = nn.MultiheadAttention(8, 2, 0.2), nn.TransformerEncoderLayer(8, 2, 6)

    def forward(self, x):
        tokens = x[:, 0].transpose(0, 1)
        return (
            self.layer(self.heads(tokens, tokens, tokens)[0])
            + F.scaled_dot_product_attention(x, x, x)[0, 1, :, None]
        )


class OwnSettings(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gains", torch.tensor([2.0, 3.0]))

    def forward(self, x):
        return x * float(self.gains.max()) + self.gains.tolist()[0] if self.gains[0] > 0 else x


OPERATIONS = {
    "attention": Attention(),
    "delays": lambda x: (
        F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=True)
        + F.grid_sample(x, torch.linspace(-1.1, 1, 192).reshape(1, 12, 8, 2), align_corners=False)
        + x.gather(2, (x.sigmoid() * 11).long())
        + x.gather(2, torch.arange(12).flip(0)[:, None].expand(1, 4, 12, 8))
    ),
    "its own settings in Python": OwnSettings(),
    "the batch axis moved": lambda x: (
        (y := x[0].transpose(0, 1)).softmax(0)
        + y.mean(0)
        + y[1:3].sum()
        + torch.cat([y[5:], y[:5]]).cumsum(0)
    ),
    "products": lambda x: (
        torch.einsum("...Chw, ...dhw, w", x, x, torch.ones(8))[0]
        + x[0, 0, :4] @ x[0, 1, :4].T
        + torch.ones(4, 12) @ x[0, 0, :, :4]
    ),
    "sorting": lambda x: x.sort().values / x.abs().quantile(0.9),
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
    """Several operations share an export, since each export takes a second."""

    def __init__(self, *operations):
        super().__init__()
        self.operations = operations
        self.layers = nn.ModuleList(each for each in operations if isinstance(each, nn.Module))

    def forward(self, x):
        parts = [operation(x) + operation(F.dropout(x, 0.3)) / 2 for operation in self.operations]
        self.sizes = [part.numel() for part in parts]
        row = torch.cat([part.reshape(1, 1, -1) for part in parts], 2)
        return row, row / 2


def exported(model, values):
    ensemble = Ensemble(Network(model), values)
    return ensemble, Graph.from_onnx(rewrite(ensemble.traced()).to_onnx(with_shapes=True))


@pytest.mark.parametrize("names", list(batched(OPERATIONS, 6)), ids=", ".join)
def test_operators(names):
    traced_on, values = np.random.default_rng(0).normal(size=(2, 4, 12, 8)).astype(np.float32)
    model = Around(*(OPERATIONS[name] for name in names))
    ensemble, graph = exported(model, traced_on)
    masks = draw_masks(ensemble.dropouts, PASSES, 0)
    wanted, feeds = ensemble.samples(values, masks), {INPUT: values[None], **masks}
    front_end = FrontEndSpec(kind="das", image_shape=wanted.shape[2:])
    manifest = Manifest(name="", passes=PASSES, seed=0, dropouts=ensemble.dropouts, front_end=front_end)
    with closing(CpuNetwork(graph, manifest, "float32", 1)) as cpu:
        cpu(values)
    at_once = with_passes(graph, PASSES)
    half, tensors = in_float16(at_once, {}), {key: torch.from_numpy(array) for key, array in feeds.items()}
    for got, atol, rtol in (
        (list(cpu.samples.values()), 5e-5, 1e-5),
        (session(at_once, 1).run(None, feeds), 5e-5, 1e-5),
        (TorchGraph(at_once)(tensors), 5e-5, 1e-5),
        (TorchGraph(half)(tensors), 0.02, 0.01),
    ):
        parts = (np.split(np.stack(each), np.cumsum(model.sizes)[:-1], -1) for each in (got, wanted))
        for name, ours, theirs in zip(names, *parts, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=atol, rtol=rtol, err_msg=name)
    assert not lacking_in_tensorrt(graph)
    if find_spec("tensorrt_rtx") and not find_spec("tensorrt"):
        assert build_engine(half.to_onnx())


def test_the_list_of_what_tensorrt_lacks_is_that_of_its_parser():
    trt = pytest.importorskip("tensorrt_rtx")
    logger = trt.Logger()
    network = trt.Builder(logger).create_network(0)
    parser = trt.OnnxParser(network, logger)
    schemas = onnx.defs.get_all_schemas_with_history()
    operators = {each.name for each in schemas if not each.domain and each.since_version <= OPSET}
    # Sequences and optionals never reach a bundle.
    of_tensors = {name for name in operators if "Sequence" not in name and "Optional" not in name}
    assert {name for name in of_tensors if not parser.supports_operator(name)} == NOT_IN_TENSORRT


def written_through_a_view(x):
    gains = torch.ones(2)
    gains[:1].copy_(x.max())
    return x if gains[0] > 0 else -x


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda x: x / x.median(), "cannot translate aten.median"),
        (lambda x: x / x.max() if x.max() > 0 else x, "^layer 1 .*no branches"),
        (written_through_a_view, "^layer 1 .*no branches"),
        (lambda x: x + torch.randn(8), "^layer 1 .*random numbers"),
        (lambda x: F.alpha_dropout(x, 0.5, True), "^layer 1 .*alpha dropout"),
        (lambda x: x / x[x > 0].mean(), "^layer 1 .*fixed sizes"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_layer(operation, message):
    model = nn.Sequential(nn.Identity(), Around(operation))
    with pytest.raises(InputError, match=message):
        exported(model, np.ones((4, 12, 8), np.float32))
