import re
from pathlib import Path

import pytest

from sonoedge.edge.errors import InputError
from sonoedge.streaming.daemon.config import Config, RecordingConfig, load_config
from sonoedge.streaming.wire.endpoints import is_local

INSTALLED = Path(__file__).parents[2] / "systemd" / "sonoedge.toml"


def load(folder, text, **flags):
    (folder / "c.toml").write_bytes(text.encode())
    return load_config(folder / "c.toml", flags)


def test_defaults_are_private():
    for config in (load_config(None), load_config(INSTALLED)):
        assert is_local(config.frames) and is_local(config.results) and config.recording is None


def test_the_installed_config_names_a_gpu_backend_and_shows_every_key(tmp_path):
    assert load_config(INSTALLED).backend == "tensorrt"
    text = re.sub(r"^#(?=\S)", "", INSTALLED.read_text(), flags=re.MULTILINE)
    config = load(tmp_path, text)
    assert all(
        re.search(rf"^\[?{key}\b", text, re.M)
        for key in {*Config.model_fields, *RecordingConfig.model_fields}
    )
    assert config.results_curve.peer_keys == (tmp_path / "console.key",)


def test_a_file_from_windows_with_relative_paths_under_flags(tmp_path):
    text = "\ufeffbundle = 'réseau 2'\r\nbackend = 'tensorrt'\r\n[recording]\r\nfolder = 'été'\r\n"
    config = load(tmp_path, text, backend="cpu", bundle=None, results="tcp://localhost:7000")
    assert (config.bundle, config.recording.folder) == (tmp_path / "réseau 2", tmp_path / "été")
    assert (config.backend, config.results) == ("cpu", "tcp://127.0.0.1:7000")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bundel = 'x'", "bundel: unknown key"),
        ("[recording]\nfolder = 'x'\nquota = 1", "recording.quota: unknown key"),
        ("threads = true", "threads"),
        ("metrics_port = '9000'", "metrics_port"),
        ("bundle = 3", "bundle"),
        ("backend = 'gpu'", "backend"),
        ("version = 2", "version"),
        ("results = '127.0.0.1:7000'", "results: .* tcp://HOST:PORT"),
        ("results = 'tcp://127.0.0.1:70000'", "results"),
        ("results = 'tcp://127.0.0.1:5555'", "both"),
        ("[results_curve]\nsecret_key = 'a'\npeer_keys = []", "results_curve.peer_keys"),
        ("frames = ", "not valid TOML"),
    ],
)
def test_a_bad_key_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, text)


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "eth0", "192.0.2.7", "127.0.0.1.example.org"])
def test_results_off_loopback_need_keys(tmp_path, host):
    with pytest.raises(InputError, match="results_curve"):
        load_config(None, {"results": f"tcp://{host}:7000"})
    keys = "[results_curve]\nsecret_key = 'a.key_secret'\npeer_keys = ['b.key']"
    assert load(tmp_path, keys, results=f"tcp://{host}:7000").results_curve
