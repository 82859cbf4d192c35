"""The installer under a root of its own. emulated/boot.sh runs it under a running systemd."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from sonoedge.streaming.daemon.config import load_config

SYSTEMD = Path(__file__).parents[2] / "systemd"
pytestmark = pytest.mark.skipif(
    not shutil.which("systemctl") or os.geteuid() != 0, reason="needs systemd, and root to make a user"
)
# The dependencies are borrowed from this environment, so that nothing is downloaded.
BORROWED = {"PYTHONPATH": sysconfig.get_path("purelib"), "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "a root"
    (root / "etc").mkdir(parents=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nvideo:x:44:\n")
    return root


def install(root, *flags, exit_code=0, **environment):
    command = [SYSTEMD / "install.sh", "--root", root, "--python", sys.executable, *flags]
    done = subprocess.run(command, env=os.environ | BORROWED | environment, capture_output=True, text=True)
    assert done.returncode == exit_code, done.stderr
    return done.stdout + done.stderr


def enabled(root):
    return {link.stem for link in root.glob("etc/systemd/system/multi-user.target.wants/*")}


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_install_add_instances_uninstall_and_purge(root):
    etc, state, venv = root / "etc/sonoedge", root / "var/lib/sonoedge", root / "opt/sonoedge/venv"
    config = etc / "sonoedge.toml"
    install(root, "--backend", "cpu")
    assert config.read_text() == (SYSTEMD / "sonoedge.toml").read_text().replace('= "tensorrt"', '= "cpu"')
    (uid,) = re.findall(r"^sonoedge:.:(\d+):.*nologin$", (root / "etc/passwd").read_text(), re.MULTILINE)
    assert (state.stat().st_uid, state.stat().st_mode & 0o777) == (int(uid), 0o700)
    assert "video:x:44:sonoedge\n" in (root / "etc/group").read_text()
    assert "include-system-site-packages = true" in (venv / "pyvenv.cfg").read_text()
    assert enabled(root) == {"sonoedge"}
    unit = (root / "etc/systemd/system/sonoedge@.service").read_text()
    assert "NoNewPrivileges=yes" in unit
    assert (root / "usr/local/bin/sonoedge").resolve() == root / re.findall(r"ExecStart=/(\S+)", unit)[0]
    assert list(venv.glob("lib/*/site-packages/sonoedge/streaming/viewing/static/index.html"))

    # The user has taken the next frames port, switched the daemon off, and restored files from another box.
    config.write_text(edited := config.read_text().replace(":5555", ":5565"))
    subprocess.run(["systemctl", "--root", root, "disable", "sonoedge"], check=True)
    (state / "recording").touch()
    os.chown(state, 0, 0)
    (venv / "the user's").touch()
    install(root, "--instance", "left")
    assert config.read_text() == edited and (venv / "the user's").exists()
    assert (state / "recording").stat().st_uid == int(uid)
    assert enabled(root) == {"sonoedge@left"}
    left = load_config(etc / "sonoedge@left.toml")
    assert (left.backend, left.frames[-4:], left.results[-4:], left.metrics_port) == (
        "cpu",
        "5575",
        "5566",
        9566,
    )
    assert '"/var/lib/sonoedge@left/recordings"' in (etc / "sonoedge@left.toml").read_text()
    viewer = (etc / "sonoedge-view@left.env").read_text()
    assert viewer == "CONFIG=/etc/sonoedge/sonoedge@left.toml\nPORT=8560\n"

    install(root, "--instance", "left", "--purge")
    assert not list(root.rglob("*@left*")) and config.exists() and venv.exists()
    install(root, "--uninstall")
    assert not list((root / "etc/systemd").rglob("sonoedge*")) and not venv.exists()
    assert config.exists() and (state / "recording").exists()
    install(root, "--purge")
    assert not list(root.rglob("*sonoedge*")) and "sonoedge" not in (root / "etc/passwd").read_text()


def test_another_pythons_venv_is_replaced_but_only_by_one_that_works(root):
    # What an upgrade of the system leaves: links to a Python that is gone.
    venv = root / "opt/sonoedge/venv"
    (venv / "bin").mkdir(parents=True)
    (venv / "lib/python3.10").mkdir(parents=True)
    (venv / "bin/python").symlink_to(root / "usr/bin/python3.10")
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\nversion = 3.10.12\n")
    (root / "etc/sonoedge").mkdir()
    (root / "etc/sonoedge/sonoedge.toml").write_text('backend = "cpu"\n')

    # In a dry run pip ends well and installs nothing.
    assert "left no sonoedge" in install(root, exit_code=2, PIP_DRY_RUN="1")
    assert (venv / "lib/python3.10").exists() and not enabled(root)

    assert "made anew" in install(root)
    assert not (venv / "lib/python3.10").exists() and not venv.with_suffix(".old").exists()
    assert enabled(root) == {"sonoedge"}
    subprocess.run(
        [root / "usr/local/bin/sonoedge", "serve", "--help"], env=os.environ | BORROWED, check=True
    )


@pytest.mark.parametrize(("version", "fault"), [("3.9", "too old"), ("3.11", "too old"), ("3.40", "too new")])
def test_a_python_out_of_range_is_refused(root, tmp_path, version, fault):
    python = program(tmp_path / "python", f"echo {version}")
    said = install(root, "--python", python, exit_code=2)
    assert f"Python {version}, which is {fault}" in said and "from 3.12 to 3.1" in said
    assert not (root / "opt").exists()


@pytest.mark.parametrize(
    ("library", "package"),
    [("libnvdla_compiler.so", "nvidia-l4t-dla-compiler"), ("libnvinfer.so.10", "nvidia-jetpack")],
)
def test_why_tensorrt_does_not_import_is_told(root, tmp_path, library, package):
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError('{library}: cannot open shared object file')")
    said = install(root, exit_code=2, PYTHONPATH=str(tmp_path))
    assert f"ImportError: {library}: cannot open" in said and f"apt install {package}" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--instance", "../up"], "--instance takes"),
        (["--instance", "absent", "--purge"], "no instance absent"),
        (["--backend", "gpu"], "tensorrt or cpu"),
        (["--wheels", "nowhere"], "holds no wheels"),
        (["--python", "nowhere"], "does not run"),
    ],
)
def test_a_wrong_flag_changes_nothing(root, flags, message):
    assert message in install(root, *flags, exit_code=2)
    assert {path.name for path in root.rglob("*")} == {"etc", "passwd", "group"}
