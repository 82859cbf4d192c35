from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sonoedge.edge import Reconstructor
from sonoedge.edge.backends.cpu.backend import CpuNetwork
from sonoedge.edge.bundle import NETWORK, Spread
from sonoedge.edge.calibration import Calibration, ErrorModel, SourceCalibration, conditions
from sonoedge.edge.errors import CheckFailed, InputError
from sonoedge.edge.front_ends.plan import plan_front_end
from sonoedge.edge.graph import rewrites
from sonoedge.edge.graph.network import Graph
from sonoedge.edge.graph.passes import per_pass, with_passes
from sonoedge.edge.graph.upsampling import fuse_upsampling
from sonoedge.edge.masks import draw_masks
from sonoedge.export import Network, export_bundle, precisions


class Foreign(nn.Module):
    """A two-level U-Net that shares no code with ours."""

    def __init__(self, dropout=nn.Dropout, upsampling="transposed", width=5):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True))
        self.bottom = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), dropout(0.5)
        )
        transposed = nn.ConvTranspose2d(width, width, 2, 2)
        self.up = transposed if upsampling == "transposed" else nn.Upsample(scale_factor=2, mode=upsampling)
        self.join = nn.Sequential(
            nn.Conv2d(2 * width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            dropout(0.25),
        )
        self.image, self.mask = nn.Conv2d(width, 1, 1), nn.Conv2d(width, 1, 1)
        nn.init.constant_(self.mask.bias, -2)
        for norm in (self.down[1], self.join[1]):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(values, 0.2, 0.6)

    def forward(self, x):
        skip = self.down(x * 10)
        x = self.join(torch.cat([skip, self.up(self.bottom(skip))], 1))
        return self.image(x).sigmoid(), self.mask(x).sigmoid()


class Functional(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p

    def forward(self, x):
        return F.dropout(x, self.p) if self.training else x


class Changed(Foreign):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        return self.change(*super().forward(x))


def linear(image):
    return -0.02 + 0.88 * (image - image.min()) / (image.max() - image.min())


def by_hand(model, bundle, frame):
    """The thesis's recipe with hooks and NumPy, using nothing of export's but its masks."""
    manifest = bundle.manifest
    plan = plan_front_end(manifest.front_end, frame.acquisition, frame.samples.shape, False)
    values = torch.from_numpy(plan.run(frame.samples).network_input)[None]
    passes = []
    for masks in zip(*draw_masks(manifest.dropouts, manifest.passes, manifest.seed).values(), strict=True):
        hooks = [
            layer.register_forward_hook(lambda layer, _, x, mask=mask: x * torch.tensor(mask) / (1 - layer.p))
            for layer, mask in zip((model.bottom[-1], model.join[-1]), masks, strict=True)
        ]
        passes.append(torch.cat(model.eval()(values)).detach()[:, 0].numpy())
        [hook.remove() for hook in hooks]
    return np.stack(passes, 1)


@pytest.mark.parametrize(
    ("dropout", "upsampling", "width", "passes", "spread"),
    [
        (nn.Dropout, "transposed", 5, 10, Spread()),
        (nn.Dropout2d, "nearest", 16, 2, Spread(ddof=1)),
        (Functional, "bilinear", 19, 64, Spread(kind="variance")),
    ],
)
def test_a_foreign_network_is_served_as_it_runs_by_hand(
    tmp_path, iq, examples, dropout, upsampling, width, passes, spread
):
    model = Foreign(dropout, upsampling, width).eval()
    bundle = export_bundle(
        model, tmp_path / "b", iq, examples=examples[:1], passes=passes, seed=3, spread=spread
    )
    assert not any(module.training for module in model.modules())
    with Reconstructor(bundle.path, backend="cpu") as reconstructor:
        result = reconstructor.reconstruct(examples[2])
    images, probabilities = by_hand(model, bundle, examples[2])
    wanted = (np.std if spread.kind == "std" else np.var)(images, axis=0, ddof=spread.ddof)
    assert result.image == pytest.approx(images.mean(0), abs=1e-5)
    assert result.probability == pytest.approx(probabilities.mean(0), abs=1e-5)
    assert result.uncertainty == pytest.approx(wanted, abs=1e-6)
    assert result.mwur == pytest.approx(
        np.median(wanted * np.where((probabilities > 0.5).any(0), 1.5, 0.5)), rel=1e-3
    )
    assert bundle.manifest.dropouts[1].shape == (
        (width, 1, 1) if dropout is nn.Dropout2d else (width, 32, 32)
    )
    assert bundle.manifest.keeps_seed or dropout is not nn.Dropout2d


def test_the_rewrites_leave_only_the_work_that_differs_between_passes(tmp_path, iq):
    bundle = export_bundle(Foreign(), tmp_path / "b", iq, passes=7)
    onnx.checker.check_model(bundle.read(NETWORK), full_check=True)
    graph = Graph.from_onnx(bundle.read(NETWORK))
    varying, batched = per_pass(graph), with_passes(graph, 7)
    assert all(batched.shapes[node.output][0] == (7 if node.output in varying else 1) for node in graph.nodes)
    assert [node.op for node in batched.nodes] == [node.op for node in graph.nodes]

    def each_pass(graph):
        return [node.op for node in graph.nodes if node.output in per_pass(graph) and node.op != "Cast"]

    heads = ["Conv", "Sigmoid"] * 2 + ["Reshape"] * 2 + ["Identity"] * 2
    assert each_pass(graph) == ["Mul", "ConvTranspose", "Conv", "Add", "Relu", "Mul", *heads]
    assert each_pass(fuse_upsampling(graph)) == ["Mul", "ConvTranspose", "Add", "Relu", "Mul", *heads]


def test_one_wrong_rewrite_is_caught_and_the_old_bundle_stays(tmp_path, iq, monkeypatch):
    old = export_bundle(Foreign(), tmp_path / "b", iq)
    honest = rewrites.fold_scales

    def faulty(graph):
        graph = honest(graph)
        weights = next(node for node in graph.nodes if node.op == "ConvTranspose").inputs[1]
        graph.constants[weights] = graph.constants[weights] * np.float32(1.05)
        return graph

    monkeypatch.setattr(rewrites, "fold_scales", faulty)
    with pytest.raises(CheckFailed, match="differs from PyTorch's"):
        export_bundle(Foreign(), old.path, iq)
    assert old.load(old.path).name == old.name and list(tmp_path.iterdir()) == [old.path]


def test_the_same_network_gives_the_same_fingerprint_and_other_rates_another(tmp_path, iq):
    model = Foreign()
    first = export_bundle(model, tmp_path / "a", iq)
    assert export_bundle(model, tmp_path / "b", iq, precision="float32").fingerprint == first.fingerprint
    other = export_bundle(Network(model, rates={"*": 0.2, "join.*": 0}), tmp_path / "c", iq)
    assert [(each.layer, each.rate) for each in other.manifest.dropouts] == [("bottom.3", 0.2)]
    assert other.fingerprint != first.fingerprint


def test_known_frames_have_the_examples_level_and_none_of_its_samples(tmp_path, iq, examples):
    unsigned = replace(
        examples[0], samples=(examples[0].samples / examples[0].samples.std() * 40 + 2048).astype(np.uint16)
    )
    for known in export_bundle(Foreign(), tmp_path / "b", iq, examples=[unsigned]).known_frames():
        samples = known.frame.samples
        assert (samples.mean(), samples.std()) == pytest.approx((2048, 40), rel=0.02)
        assert known.frame.acquisition == unsigned.acquisition and samples.dtype == np.uint16
        assert abs(np.corrcoef(samples.ravel(), unsigned.samples.ravel())[0, 1]) < 0.3


def test_outputs_are_chosen_by_key_and_the_choice_is_printed(tmp_path, iq, examples):
    torch.manual_seed(1)
    keyed = Changed(lambda image, mask: {"seg": mask, "features": None, "recon": 60 * image - 60})
    network = Network(
        keyed,
        postprocess=lambda made: made | {"recon": made["recon"] / 60 + 1},
        outputs={"image": "recon", "mask": "seg"},
    )
    printed = []
    bundle = export_bundle(network, tmp_path / "b", iq, precision="float32", report=printed.append)
    assert "image from output recon, mask from output seg" in "".join(printed)
    assert keyed.training
    with Reconstructor(bundle, backend="cpu") as reconstructor:
        result = reconstructor.reconstruct(examples[0])
    keyed.change = lambda *both: both
    images, probabilities = by_hand(keyed, bundle, examples[0])
    assert result.image == pytest.approx(images.mean(0), abs=1e-5)
    assert result.probability == pytest.approx(probabilities.mean(0), abs=1e-5)


def test_a_mask_that_no_dropout_reaches_is_served(tmp_path, iq):
    class ImageOnly(Foreign):
        def forward(self, x):
            return {"mask": x[:, 0].sigmoid(), "image": super().forward(x)[0].squeeze()}

    bundle = export_bundle(ImageOnly(), tmp_path / "b", iq, passes=4)
    values = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    with closing(CpuNetwork(Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest, "float32")) as cpu:
        assert cpu(values)[1] == pytest.approx(1 / (1 + np.exp(-values[0])), abs=1e-6)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda: Foreign(lambda p: nn.Dropout(0)), "Foreign runs no dropout.*--dropout"),
        (lambda: Changed(lambda image, mask: (image * 0 + 0.5, mask)), r"spread is zero.*bottom\.3, join\.3"),
        (lambda: Changed(lambda image, mask: (image, mask.logit())), r"outside \[0, 1\].*--logits mask"),
        (lambda: Changed(lambda image, mask: ((-image).sqrt(), mask)), "image is not finite"),
        (lambda: Changed(lambda image, mask: (image / 99, mask + 0.3)), "--outputs mask,image"),
        (lambda: Changed(lambda image, mask: image), "returns 1 output"),
        (lambda: Changed(lambda image, mask: (image, mask[..., ::2])), "one size"),
        (lambda: Changed(lambda *both: [each[:, :, ::2] for each in both]), "--image-shape"),
        (lambda: Network(Foreign(), logits=("image",)), "already within"),
        (lambda: Network(Foreign(), outputs=("recon", "mask")), "image once"),
        (lambda: Changed(lambda image, mask: {"seg": mask, "recon": image}), "seg, recon.*image=KEY"),
        (
            lambda: Changed(lambda image, mask: (linear(image), mask)),
            r"-0.02 to 0.86.*Clamp it[^-]*--postprocess.$",
        ),
        (
            lambda: Network(Changed(lambda image, mask: (linear(image), mask)), logits=("image",)),
            "would ruin",
        ),
        (lambda: Network(Foreign(), postprocess=lambda both: both.sum()), "the postprocessing failed"),
        (lambda: Network(Foreign(), rates={"decoder.*": 0.1}), r"matches no dropout.*bottom\.3"),
        (lambda: Network(Foreign(), rates={"*": 1}), "rate under 1"),
        (lambda: Network(Foreign(), lambda x: x[:, :1]), r"down\.0 failed.*\[1, 2, 32, 32\]"),
    ],
)
def test_refusals_name_the_cause(tmp_path, iq, examples, network, message):
    with pytest.raises(InputError, match=message):
        export_bundle(network(), tmp_path / "b", iq, examples=examples[:1], passes=2)
    assert not list(tmp_path.iterdir())


def test_preprocessing_outside_pytorch_is_not_frozen_into_the_graph(tmp_path, iq, examples):
    network = Network(Foreign(), lambda x: torch.from_numpy(np.abs(x.numpy())))
    with pytest.raises((InputError, CheckFailed), match="NumPy"):
        export_bundle(network, tmp_path / "b", iq, examples=examples)


@pytest.mark.parametrize("passes", [1, 65])
def test_passes_are_limited(tmp_path, iq, passes):
    with pytest.raises(InputError, match="passes"):
        export_bundle(Foreign(), tmp_path / "b", iq, passes=passes)


def test_a_network_that_overflows_in_half_precision_is_refused_in_it(tmp_path, iq):
    model = Foreign()
    with torch.no_grad():
        model.bottom[1].weight *= 1e6
        model.up.weight /= 1e6
    with pytest.raises(CheckFailed, match=r"in float16.*--precision float32"):
        export_bundle(model, tmp_path / "b", iq)
    assert export_bundle(model, tmp_path / "b", iq, precision="float32").manifest.parity == {}


def test_a_calibration_is_kept_only_if_the_verdicts_are(tmp_path, iq, examples, monkeypatch):
    model = Foreign()
    plain = export_bundle(model, tmp_path / "a", iq, examples=examples, precision="float32")
    with Reconstructor(plain, backend="cpu") as reconstructor:
        result = reconstructor.reconstruct(examples[0])
    error = ErrorModel(
        typical_mwur=result.mwur,
        intercept=-3,
        slopes=(1, 0),
        bound_residual=0,
        residuals=(0,),
        residual_levels=(1,),
    )
    own = SourceCalibration(
        scenes=20,
        frames=20,
        tolerance=1.002 * error.bound(conditions(examples[0], result)),
        error=error,
        interval_offset=0,
        interval_slope=1,
        largest_mwur=1,
        ranges={},
    )
    calibration = Calibration(
        fingerprint=plain.fingerprint, lighting="plain", sources={examples[0].source: own}
    )
    options = {"examples": examples, "calibration": calibration}
    assert export_bundle(model, tmp_path / "b", iq, **options).calibration == calibration
    with pytest.raises(InputError, match="other weights"):
        export_bundle(Foreign(), tmp_path / "c", iq, **options)

    honest = precisions.run_cases

    def biased(graph, manifest, precision, cases):
        gain = 1.008 if precision == "float16" else 1
        return [
            replace(each, spread=each.spread * gain) for each in honest(graph, manifest, precision, cases)
        ]

    monkeypatch.setattr(precisions, "run_cases", biased)
    with pytest.raises(CheckFailed, match="float16 keeps only"):
        export_bundle(model, tmp_path / "c", iq, **options)
