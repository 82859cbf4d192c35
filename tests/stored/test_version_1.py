"""What the first release wrote opens whole, and gives the same numbers. These files stay for good."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sonoedge.edge import Acquisition, Bundle, open_recording
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.edge.result_file import read_results
from sonoedge.streaming.wire import codec

STORED = Path(__file__).with_name("version_1")
# Other CPUs and libraries round otherwise.
ROUNDING = {"rtol": 1e-3, "atol": 1e-4}


def sonoedge(*arguments):
    done = subprocess.run([sys.executable, "-m", "sonoedge.cli", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def parts(name):
    with np.load(STORED / f"{name}-message.npz") as stored:
        return [stored[part].tobytes() for part in stored]


@pytest.mark.parametrize("kind", ["focused", "iq"])
def test_a_calibrated_bundle_gives_the_results_that_it_gave(kind, tmp_path):
    assert Bundle.load(STORED / kind).name == json.loads((STORED / "names.json").read_text())[kind]
    sonoedge("replay", STORED / "recording.h5", "--bundle", STORED / kind, "--out", tmp_path / "now.h5")
    with h5py.File(STORED / f"{kind}-results.h5") as then, h5py.File(tmp_path / "now.h5") as now:
        assert "trusted" in then["verdict"].asstr()[:]
        for name in set(then) - {"latency_ms", "reasons"}:
            if then[name].dtype.kind == "f":
                np.testing.assert_allclose(now[name], then[name], err_msg=name, **ROUNDING)
            else:
                assert np.mean(now[name][:] == then[name][:]) > 0.999, name
        for texts in zip(now["reasons"], then["reasons"], strict=True):
            new, old = ([reason["code"] for reason in json.loads(text)] for text in texts)
            assert new == old


def test_a_recording_opens_whole():
    rows = list(open_recording(STORED / "recording.h5"))
    with h5py.File(STORED / "recording.h5") as file:
        stored = [(clip, index) for clip in file["clips"].values() for index in range(len(clip["samples"]))]
        assert len(rows) == len(stored) == 7
        for row, (clip, index) in zip(rows, stored, strict=True):
            assert row.frame.acquisition == Acquisition(**json.loads(clip.attrs["acquisition"]))
            assert row.frame.source == json.loads(clip.attrs["source"])
            for name in clip:
                assert np.array_equal(getattr(row.frame, name, getattr(row, name, None)), clip[name][index])


def test_a_result_file_opens_whole():
    with read_results(STORED / "iq-results.h5") as rows, h5py.File(STORED / "iq-results.h5") as file:
        assert len(rows) == 7
        first = rows[0].result
        assert (first.verdict, first.reasons, first.calibrated_on) == ("trusted", (), ("sonoedge-simulator",))
        for name in {field.name for field in fields(first)} & set(file):
            if file[name].dtype.kind != "O":
                assert np.array_equal(getattr(first, name), file[name][0]), name
        assert [row.latency_ms for row in rows] == file["latency_ms"][:].tolist()


def test_an_interrupted_run_ends_where_it_would_have(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert 0 < torch.load(run / "checkpoint.pt")["step"] < 12
    sonoedge("train", "--recipe", STORED / "recipe.toml", "--out", run)
    now, then = load_file(run / "weights.safetensors"), load_file(STORED / "finished-weights.safetensors")
    start = torch.load(STORED / "run" / "checkpoint.pt")["model_state_dict"]

    def distance(weights):
        return sum((weights[name] - then[name]).abs().sum() for name in then if name.endswith("weight"))

    assert distance(now) < 0.1 * distance(start)
    assert Bundle.load(run / "bundle").manifest.passes == 2


def test_messages_are_read_and_written_as_they_were():
    frame = codec.decode_frame(parts("rf"))
    assert np.array_equal(frame.samples, next(iter(open_recording(STORED / "recording.h5"))).frame.samples)
    assert list(map(bytes, codec.encode_frame(frame))) == parts("rf")

    result, status = codec.decode_result(parts("result")), codec.decode_status(parts("status"))
    assert (result.result.frame_id, result.result.verdict, status.results) == (10, "trusted", 1)
    for name, again in (("result", codec.encode_result(result)), ("status", codec.encode_status(status))):
        topic, header, *arrays = parts(name)
        assert again[0] == topic and list(map(bytes, again[2:])) == arrays
        assert json.loads(header).items() <= json.loads(again[1]).items()


def test_a_new_optional_setting_changes_no_hash_until_it_is_used():
    class Later(FrontEndSpec):
        sharpening: float = 0.0

    released = b'{"kind":"focused","image_shape":[256,128],"dynamic_range_db":60.0,"trained_on":null,"one_way":false}'
    assert Later(kind="focused").stable_json() == released
    assert Later(kind="focused", sharpening=1).stable_json() != released
