import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from sonoedge.edge.errors import InputError
from sonoedge.export.loading import load_model, load_weights


def network(width=3):
    return nn.Sequential(nn.Conv2d(1, width, 1), nn.BatchNorm2d(width))


def under(prefix, state):
    return {prefix + name: values for name, values in state.items()}


class AttributeDict(dict):
    pass


SAVERS = {
    "plain.pt": lambda state, path: torch.save(state, path),
    "old.pth": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "w.safetensors": lambda state, path: safetensors.torch.save_file(dict(state), path),
    "parallel.pt": lambda state, path: torch.save(under("module.", state), path),
    "compiled.pt": lambda state, path: torch.save({"model": under("_orig_mod.", state), "ema": state}, path),
    "trainer.tar": lambda state, path: torch.save(
        {
            "model_state_dict": under("module.", state),
            "optimizer_state_dict": {"state": {0: {"step": torch.ones(1)}}},
            "best_dice": np.float64(0.9),
            "history": defaultdict(list, loss=[np.ones(3)]),
            "args": argparse.Namespace(data=Path("x")),
        },
        path,
    ),
    "lightning.ckpt": lambda state, path: torch.save(
        {
            "state_dict": {**under("net.", state), "loss.pos_weight": torch.ones(1)},
            "hyper_parameters": AttributeDict(rate=0.1, width=3),
        },
        path,
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_weights_load_as_people_save_them(tmp_path, name, monkeypatch):
    monkeypatch.setattr(AttributeDict, "__module__", "argparse")  # Where pickle can find it.
    monkeypatch.setattr(argparse, "AttributeDict", AttributeDict, raising=False)
    trained, fresh = network(), network()
    SAVERS[name](trained.state_dict(), tmp_path / name)
    load_weights(fresh, tmp_path / name)
    assert torch.equal(fresh[0].weight, trained[0].weight)


def test_two_different_sets_of_weights_need_a_choice(tmp_path):
    average, fresh = network(), network()
    torch.save({"model": network().state_dict(), "ema": average.state_dict()}, path := tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"--weights-key: ema\., model\."):
        load_weights(fresh, path)
    load_weights(fresh, path, "ema")
    assert torch.equal(fresh[0].weight, average[0].weight)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: network(4).state_dict(), r"another shape, such as 0\.weight"),
        (lambda: network()[:1].state_dict(), r"missing, such as 1\.weight"),
        (lambda: network().append(nn.Conv2d(1, 1, 1)).state_dict(), r"not in the model, such as 2\.weight"),
        (network, "pickled model"),
    ],
)
def test_loading_is_strict(tmp_path, content, message):
    torch.save(content(), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load_weights(network(), tmp_path / "w.pt")


@pytest.mark.parametrize("name", ["plain.pt", "old.pth", "w.safetensors"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    SAVERS[name](network().state_dict(), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="damaged"):
        load_weights(network(), path)


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_a_checkpoint_is_run(tmp_path, zipped):
    class MakesAFile:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), 1)

    saved = {"model": network().state_dict(), "extra": MakesAFile(), "best_dice": np.float64(0.9)}
    torch.save(saved, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    assert load_weights(network(), tmp_path / "w.pt") == "model."
    assert not (tmp_path / "ran.npy").exists()


def test_a_model_file_finds_its_neighbours_and_its_mistakes_are_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # Restores the path afterwards.
    (tmp_path / "lab_blocks.py").write_text("from torch.nn import Linear")
    (tmp_path / "net.py").write_text(
        "from lab_blocks import Linear\ndef make(width): return Linear(width, 1)"
    )
    assert load_model(f"{tmp_path}/net.py:make", {"width": 7}).in_features == 7
    for where, message in [
        ("net.py:make", "--model-arg"),
        ("net.py:Net", "named Net"),
        ("no.py:Net", "no file"),
        ("net.py", "FILE.py:NAME"),
    ]:
        with pytest.raises(InputError, match=message):
            load_model(f"{tmp_path}/{where}", {})
