import os
import socket

import pytest

from sonoedge.edge.backends import gpu_present
from sonoedge.edge.errors import CheckFailed
from sonoedge.streaming.daemon import doctor
from sonoedge.streaming.daemon.config import Config


def findings(done):
    return {line[6:22].strip(): (line[:4].strip(), line[24:]) for line in done.stdout.splitlines()}


@pytest.mark.skipif(gpu_present(), reason="needs a machine with no GPU")
def test_each_fault_comes_with_its_mend(rig, bundles):
    (nvpmodel := rig.folder / "nvpmodel").write_text("#!/bin/sh\necho 'NV Power Mode: 15W'; echo 0\n")
    (nvcc := rig.folder / "nvcc").write_text("#!/bin/sh\nexit 1\n")
    for program in (nvpmodel, nvcc):
        program.chmod(0o755)
    (rig.folder / "tensorrt.py").write_text("__version__ = '8.6.2'")
    taken = rig.stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    flags = ["--bundle", "nowhere", "--frames", rig.endpoint(), "--results", f"tcp://127.0.0.1:{taken}"]
    done = rig.run("doctor", *flags, "--backend", "tensorrt", env={**os.environ, "PATH": str(rig.folder)})
    expected = {
        "Python": ("ok", "3."),
        "GPU permissions": ("FAIL", "Install the driver"),
        "CUDA": ("FAIL", "/usr/local/cuda/bin"),
        "PyCUDA": ("FAIL", ".[cuda]"),
        "TensorRT": ("FAIL", "JetPack 7"),
        "power mode": ("warn", "nvpmodel -m"),
        "bundle": ("FAIL", "sonoedge export"),
        "results endpoint": ("FAIL", "Stop what holds it"),
        "frames endpoint": ("warn", "will wait"),
    }
    found = findings(done)
    assert done.returncode == 1 and list(found) == list(expected)
    for name, (level, mend) in expected.items():
        assert found[name][0] == level and mend in found[name][1], found[name]

    done = rig.run(
        "doctor", "--bundle", bundles / "first", "--frames", rig.endpoint(), "--results", rig.endpoint()
    )
    assert done.returncode == 0 and findings(done)["CUDA"][0] == "skip"
    assert "known frames on cpu" in findings(done)["bundle"][1]


def test_a_closed_device_node_is_named(tmp_path, monkeypatch):
    for name in ("nvmap", "nvhost-ctrl-gpu"):
        (tmp_path / name).touch()
    assert "2 device nodes" in doctor.gpu_permissions(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "nvmap")
    with pytest.raises(CheckFailed, match=r"nvmap\. Run: sudo usermod -aG video,render"):
        doctor.gpu_permissions(tmp_path)


@pytest.mark.parametrize(
    ("library", "package"),
    [("libnvdla_compiler.so", "nvidia-l4t-dla-compiler"), ("libnvinfer.so.10", "python3-libnvinfer")],
)
def test_why_tensorrt_does_not_import_is_told(tmp_path, monkeypatch, library, package):
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError('{library}: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    found = next(each for each in doctor.examine(Config(backend="tensorrt")) if each.name == "TensorRT")
    assert found.level == "FAIL" and library in found.text and f"apt install {package}" in found.text
