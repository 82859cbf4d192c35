"""A lab's own network, trained here on its own preprocessing, from `sonoedge export` to a served frame."""

import runpy
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from sonoedge.cli.main import main
from sonoedge.edge import Reconstructor
from sonoedge.edge.backends import gpu_present
from sonoedge.edge.front_ends.reference import das_image

LAB_CODE = """
import torch
from torch import nn
from torch.nn import functional as F

def prepare(rf):
    rf = rf - rf.mean(dim=2, keepdim=True)
    envelope = F.avg_pool2d(rf.abs() / rf.abs().max(), (4, 1))
    decibels = (20 * torch.log10(envelope + 1e-4)).clamp(min=-60)
    return F.interpolate((decibels - decibels.mean()) / decibels.std(), size=(40, 24), mode="bilinear")

def careless(rf):
    return F.interpolate(rf / rf.abs().max(), size=(40, 24), mode="bilinear")

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, width, 3, padding=1), nn.Conv2d(width, 2, 3, padding=1)

    def forward(self, x):
        x = self.second(F.dropout(F.relu(self.first(x)), 0.3, self.training))
        return x[:, :1], torch.sigmoid(x[:, 1:])
"""
SETTINGS = ["--sampling-frequency-hz", "20e6", "--center-frequency-hz", "5e6", "--pitch-m", "3e-4"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory, examples):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "lab.py").write_text(LAB_CODE)
    code = SimpleNamespace(**runpy.run_path(str(folder / "lab.py")))
    torch.manual_seed(0)
    net = code.Net(8)
    inputs = torch.cat([code.prepare(torch.tensor(frame.samples).float()[None, None]) for frame in examples])
    targets = torch.tensor(np.array([das_image(frame, (40, 24))[0] for frame in examples]))[:, None]
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(60):
        logits, image = net(inputs)
        loss = (image - targets).abs().mean() + (logits.sigmoid() - (targets < 0.3).float()).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    torch.save({"model_state_dict": net.state_dict()}, folder / "best.pt")
    np.save(folder / "rf.npy", [frame.samples for frame in examples])
    with torch.no_grad():
        means = torch.stack([net(inputs)[1] for _ in range(10)]).mean(0)
        logits, image = net.eval()(inputs)
    np.save(folder / "means.npy", means)
    np.savez(folder / "saved.npz", image=image, mask=logits > 0)
    np.savez(folder / "inverted.npz", image=image, mask=logits < 0)
    return SimpleNamespace(folder=folder, means=means[:, 0].numpy())


@pytest.fixture
def sonoedge(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sonoedge", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def export(lab, sonoedge, tmp_path, monkeypatch):
    monkeypatch.chdir(lab.folder)
    return lambda *changes: sonoedge(
        *("export", "--model", "lab.py:Net", "--model-arg", "width=8", "--weights", "best.pt"),
        *("--front-end", "rf", "--example", "rf.npy", "--axes", "frames,samples,elements", *SETTINGS),
        *("--preprocess", "lab.py:prepare", "--outputs", "mask,image", "--logits", "mask"),
        *("--expect", "saved.npz", "--out", tmp_path / "bundle", *changes),
    )


def test_the_bundle_gives_the_labs_own_results_from_raw_rf(export, lab, examples, tmp_path):
    code, printed = export()
    assert code == 0, printed
    for understood in (
        "under model_state_dict",
        "image from output 1, mask from output 0 (sigmoid added)",
        "0.3 in",
        "[10, 8, 40, 24]",
        "expected:",
    ):
        assert understood in printed
    assert np.asarray(Image.open(tmp_path / "bundle-preview.png")).std() > 10
    assert not list((tmp_path / "bundle").glob("*.png"))
    with Reconstructor(tmp_path / "bundle", backend="cpu") as reconstructor:
        result = reconstructor.reconstruct(examples[1])
    assert np.abs(result.image - lab.means[1]).mean() < 0.5 * result.uncertainty.mean()
    assert export()[0] == 2
    assert export("--overwrite", "--expect", "means.npy")[0] == 0


@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        (["--preprocess", "lab.py:careless"], 1, "image of frame 0 differs from --expect"),
        (["--expect", "inverted.npz"], 1, "mask of frame 0 differs"),
        (["--expect", "rf.npy"], 2, "[3, 256, 32]"),
        (["--expect", "lab.py"], 2, "must be a .npy"),
        (["--outputs", "image,mask"], 2, "outside [0, 1]"),
        (["--outputs", "image=recon,mask=0"], 2, "names recon, and the network's outputs are 0, 1"),
        (["--model-arg", "width=9"], 2, "another shape"),
        (["--front-end", "focused"], 2, "Check --front-end"),
    ],
)
def test_a_mistake_stops_the_export(export, tmp_path, changes, code, message):
    got, printed = export(*changes)
    assert got == code and message in printed.splitlines()[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(gpu_present(), reason="needs a machine without a GPU")
def test_build_says_that_it_needs_the_gpu(sonoedge):
    code, printed = sonoedge("build")
    assert code == 2 and "no NVIDIA GPU" in printed


def test_repeated_weights_make_an_ensemble(export, lab, examples, tmp_path):
    state = torch.load(lab.folder / "best.pt")["model_state_dict"]
    torch.save(state | {"second.bias": state["second.bias"] + 0.004}, lab.folder / "other.pt")
    code, printed = export("--weights", "other.pt", "--dropout", "0", "--precision", "float32")
    assert code == 0 and "2 members share 2 passes" in printed, printed
    with Reconstructor(tmp_path / "bundle", backend="cpu") as reconstructor:
        result = reconstructor.reconstruct(examples[0])
    # The two logits lie 0.004 apart, and a sigmoid's slope is y (1 - y).
    assert result.uncertainty == pytest.approx(0.002 * result.image * (1 - result.image), abs=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_file_needs_no_source(sonoedge, tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 1), torch.nn.Dropout(0.1), torch.nn.Conv2d(4, 1, 1))
    how = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "output_names": ["recon"]}
    torch.onnx.export(
        model.append(torch.nn.Sigmoid()), (torch.ones(1, 1, 32, 32),), tmp_path / "net.onnx", **how
    )
    code, printed = sonoedge(
        *("export", "--model", tmp_path / "net.onnx", "--front-end", "das", "--image-shape", 32, 32),
        *("--outputs", "image", "--dropout", "dropout.0=0.4", "--out", tmp_path / "bundle"),
    )
    assert code == 0 and "image from output recon, no mask" in printed and "0.4 in dropout.0" in printed, (
        printed
    )


def write_torchscript(path):
    """Only the layout of one, since PyTorch no longer writes them."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("data.pkl", "constants.pkl", "code/__torch__.py"):
            archive.writestr(f"net/{name}", "")


@pytest.mark.parametrize(
    ("option", "name", "write", "message"),
    [
        ("--model", "net.pt", write_torchscript, "is a TorchScript archive"),
        ("--weights", "net.pt", write_torchscript, "is a TorchScript archive"),
        ("--model", "net.h5", lambda path: h5py.File(path, "w").close(), "as Keras saves"),
        ("--model", "net.pt", lambda path: torch.save({}, path), "A checkpoint is --weights"),
        ("--weights", "net.onnx", Path.touch, "Give it as --model"),
        ("--model", "net.onnx", lambda path: path.write_text("text"), "cannot be read as an ONNX model"),
        ("--model", "net.onnx", lambda path: path.write_text("version https://git-lfs"), "Git LFS pointer"),
    ],
)
def test_other_files_are_told_for_what_they_are(sonoedge, lab, tmp_path, option, name, write, message):
    write(tmp_path / name)
    source = (
        ("--model", f"{lab.folder}/lab.py:Net", "--model-arg", "width=8") if option == "--weights" else ()
    )
    code, printed = sonoedge(
        "export", *source, option, tmp_path / name, "--front-end", "das", "--out", tmp_path / "b"
    )
    assert code == 2 and message in printed
