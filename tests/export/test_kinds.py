"""What labs train, from export to a served frame and a TensorRT-RTX engine, against plain PyTorch."""

from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sonoedge.edge import Reconstructor
from sonoedge.edge.backends.cuda.tensorrt_engine import build_engine
from sonoedge.edge.bundle import NETWORK
from sonoedge.edge.errors import InputError
from sonoedge.edge.front_ends.plan import network_input
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.edge.graph.in_torch import TorchGraph
from sonoedge.edge.graph.network import Graph
from sonoedge.edge.graph.precision import gpu_graph
from sonoedge.edge.masks import draw_masks
from sonoedge.export import Network, OnnxFile, export_bundle
from sonoedge.export.network import Member

DAS = FrontEndSpec(kind="das", image_shape=(32, 32))


def passes_by_hand(models, bundle, frame, finish, layers=None):
    """Each model in eval mode, with hooks that apply the masks. `layers` are those of the manifest by default."""
    manifest = bundle.manifest
    values = torch.from_numpy(network_input(frame, manifest.front_end))[None]
    layers = layers or [models[0].get_submodule(each.layer) for each in manifest.dropouts]
    drawn, passes = draw_masks(manifest.dropouts, manifest.rounds, manifest.seed).values(), []
    for index in range(manifest.rounds):
        waiting = {layer: [] for layer in layers}
        for layer, masks in zip(layers, drawn, strict=True):
            waiting[layer].append(torch.tensor(masks[index]))
        with ExitStack() as hooks, torch.no_grad():
            for layer, own in waiting.items():
                hooks.enter_context(
                    layer.register_forward_hook(lambda layer, _, x, own=own: x * own.pop(0) / (1 - layer.p))
                )
            passes += [
                np.stack([each.squeeze() for each in finish(model.eval()(values))]) for model in models
            ]
    return np.stack(passes, 1)


def assert_served(bundle, frame, wanted):
    with Reconstructor(bundle.path, backend="cpu") as reconstructor:
        result = reconstructor.reconstruct(frame)
        got = np.stack(list(reconstructor.backend.network.samples.values()))
    np.testing.assert_allclose(got[: len(wanted)], wanted, atol=1e-4)
    np.testing.assert_allclose(result.uncertainty, wanted[0].std(0), atol=1e-4)
    return result


def assert_builds(bundle):
    if find_spec("tensorrt_rtx") and not find_spec("tensorrt"):
        graph = gpu_graph(Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest, "float16")
        assert build_engine(graph.to_onnx())


def in_decibels_with_classes(made):
    return (1 + (20 * made[:, :1] - 30) / 60).clamp(0, 1), 1 - made[:, 1:].softmax(1)[:, :1]


def as_envelope(made):
    envelope = made[0].abs() + 1e-2
    return [(1 + 20 * torch.log10(envelope / envelope.max()) / 60).clamp(0, 1)]


def through_tanh(made):
    return (made[:, :1].tanh() + 1) / 2, made[:, 1:].sigmoid()


@pytest.fixture(scope="module")
def nets():
    with pytest.MonkeyPatch.context() as patch:
        # MONAI 1.6 decorates an unrelated network with this, which PyTorch 2.16 no longer has.
        patch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
        return import_module("monai.networks.nets")


def dynunet(nets):
    return nets.DynUNet(
        2, 1, 4, [3] * 3, [1, 2, 2], [2, 2], filters=[4, 8, 8], dropout=0.1, deep_supervision=True
    )


def unet_plus_plus(nets):
    return nets.BasicUNetPlusPlus(2, 2, 1, features=(4,) * 6, dropout=0.1)


def swin_unetr(nets):
    return nets.SwinUNETR(
        1, 2, depths=(2, 1, 1, 1), feature_size=12, drop_rate=0.1, attn_drop_rate=0.1, spatial_dims=2
    )


@pytest.mark.parametrize(
    ("make", "kind", "size", "finish", "outputs"),
    [
        (dynunet, "das", 32, in_decibels_with_classes, None),
        (unet_plus_plus, "das-iq", 32, as_envelope, ("image",)),
        (swin_unetr, "das", 64, through_tanh, None),
    ],
)
def test_monai(tmp_path, examples, nets, make, kind, size, finish, outputs):
    model, spec = make(nets), FrontEndSpec(kind=kind, image_shape=(size, size))
    network = Network(model, postprocess=finish, outputs=outputs)
    bundle = export_bundle(
        network, tmp_path / "b", spec, examples=examples[:1], passes=2, precision="float32"
    )
    assert not any(
        "deep_supervision" in each.layer or "super_head" in each.layer for each in bundle.manifest.dropouts
    )
    result = assert_served(bundle, examples[1], passes_by_hand([model], bundle, examples[1], finish))
    if outputs:
        assert not result.conservative_mask.any() and not result.probability.any()
        assert (
            result.mwur == pytest.approx(np.median(result.uncertainty) / 2) and result.mask_uncertainty == 0
        )
    assert_builds(bundle)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}, {"attn_mask": torch.eye(5) < 1}])
def test_the_dropout_inside_attention_drops_its_weights(options):
    class Attends(nn.Module):
        def forward(self, x):
            identity = torch.eye(5).expand(1, 2, 5, 5)
            return F.scaled_dot_product_attention(x, x, identity, dropout_p=0.25 * self.training, **options)

    model, values = Attends().eval(), torch.randn(1, 2, 5, 3)
    member, mask = Member(Network(model), model, values[0].numpy()), (torch.rand(1, 2, 5, 5) > 0.25).float()
    assert [(each.rate, each.shape) for each in member.dropouts] == [(0.25, (2, 5, 5))]
    torch.testing.assert_close(torch.stack(member(values, mask), 1), model(values) * mask / 0.75)


def small(rate):
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.GELU(), nn.Dropout(rate)),
        *(nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Conv2d(6, 2, 3, padding=1), nn.Sigmoid()),
    )
    nn.init.uniform_(model[1].running_mean)
    return model


def channels(made):
    return made[:, 0], made[:, 1]


@pytest.mark.parametrize(("rate", "passes"), [(0, 3), (0.2, 12)])
def test_members_share_the_passes(tmp_path, examples, rate, passes):
    models = [small(rate) for _ in range(3)]
    bundle = export_bundle(Network(models), tmp_path / "b", DAS)
    assert bundle.manifest.passes == passes and "float16" in bundle.manifest.parity
    layers = [model[3] for model in models if rate]
    assert_served(bundle, examples[0], passes_by_hand(models, bundle, examples[0], channels, layers))
    assert_builds(bundle)
    with pytest.raises(InputError, match="3 members cannot share 10 passes"):
        export_bundle(Network(models), tmp_path / "c", DAS, passes=10)


@pytest.mark.filterwarnings("ignore")
def test_onnx_files_of_both_exporters_make_an_ensemble(tmp_path, examples):
    models, values = [small(0.2).eval(), small(0.3).eval()], torch.zeros(2, 1, 32, 32)
    models[0][3].train()
    torch.onnx.export(models[0], (values[:1],), tmp_path / "new.onnx", verbose=False)
    # As a lab keeps its dropouts with the older exporter: everything in training mode, and the batch left open.
    models[1][1].momentum = 0
    older = {"dynamo": False, "opset_version": 13, "training": torch.onnx.TrainingMode.TRAINING}
    torch.onnx.export(
        models[1], (values,), tmp_path / "old.onnx", input_names=["x"], dynamic_axes={"x": [0]}, **older
    )
    files = [OnnxFile(tmp_path / name) for name in ("new.onnx", "old.onnx")]
    bundle = export_bundle(Network(files), tmp_path / "b", DAS, passes=4)
    assert [each.rate for each in bundle.manifest.dropouts] == [0.2, 0.3]
    layers = [model[3] for model in models]
    assert_served(bundle, examples[0], passes_by_hand(models, bundle, examples[0], channels, layers))
    assert_builds(bundle)

    with pytest.raises(InputError, match=r"new.onnx takes .*32.*--image-shape"):
        export_bundle(files[0], tmp_path / "c", FrontEndSpec(kind="das"))
    torch.onnx.export(models[1].eval(), (values[:1],), tmp_path / "plain.onnx", dynamo=False)
    assert "Dropout" not in {node.op_type for node in onnx.load(tmp_path / "plain.onnx").graph.node}
    with pytest.raises(InputError, match="ONNX file must be exported with its dropouts"):
        export_bundle(OnnxFile(tmp_path / "plain.onnx"), tmp_path / "c", DAS)


def test_an_operator_that_gpus_lack_is_named_with_them_and_the_cpu_serves(tmp_path, examples):
    def smoothed(x):
        return torch.fft.ifft(torch.fft.fft(x, dim=2) * torch.linspace(1, 0, 32)[:, None], dim=2).abs()

    model, printed = small(0.2), []
    bundle = export_bundle(Network(model, smoothed), tmp_path / "b", DAS, passes=2, report=printed.append)
    for backend in ("tensorrt", "torch-cuda"):
        assert f"{backend}: cannot serve this bundle, since it lacks DFT (in the preprocessing)" in printed
    model.register_forward_pre_hook(lambda _, given: smoothed(*given))
    assert_served(bundle, examples[0], passes_by_hand([model], bundle, examples[0], channels))
    with pytest.raises(InputError, match="torch-cuda lacks the operator DFT"):
        TorchGraph(Graph.from_onnx(bundle.read(NETWORK)))


def test_an_operator_that_the_cpu_lacks_stops_the_export(tmp_path):
    network = Network(small(0.2), lambda x: (9 * x).short().relu().float())
    with pytest.raises(InputError, match=r"cpu backend.*Relu.*the preprocessing"):
        export_bundle(network, tmp_path / "b", DAS, passes=2)
