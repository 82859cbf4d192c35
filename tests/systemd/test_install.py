"""The unit against systemd's own checks, and the installer under a root of its own."""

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
UNIT = (SYSTEMD / "sonoedge.service").read_text()
pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


def test_the_unit_verifies_and_is_sandboxed_without_hiding_the_gpu(tmp_path):
    unit = tmp_path / "sonoedge.service"
    unit.write_text(UNIT.replace("/opt/sonoedge/venv/bin/sonoedge", "/bin/true"))
    # An unknown key is a remark, not an exit code, so there must be no remark.
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "sonoedge" not in done.stderr, done.stderr

    settings = dict(re.findall(r"^(\w+)=(.*)", UNIT, re.MULTILINE))
    assert (settings["Type"], settings["Restart"], settings["LimitCORE"]) == ("notify", "always", "0")
    assert not {"PrivateDevices", "DeviceAllow", "ProtectClock", "ProcSubset", "MemoryDenyWriteExecute"} & {
        *settings
    }
    if int(subprocess.check_output(["systemd-analyze", "--version"]).split()[1]) >= 250:
        subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=30", unit], check=True)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="making a user needs root")
def test_install_twice_then_uninstall_then_purge(tmp_path):
    root = tmp_path / "a root"
    (root / "etc").mkdir(parents=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nvideo:x:44:\n")
    # The dependencies are borrowed from this environment, so that nothing is downloaded.
    borrowed = {
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
    }
    environment = {**os.environ, **borrowed}

    def install(*flags):
        command = [SYSTEMD / "install.sh", "--root", root, "--python", sys.executable, *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    config, state = root / "etc/sonoedge/sonoedge.toml", root / "var/lib/sonoedge"
    install("--backend", "cpu")
    assert load_config(config).backend == "cpu"
    config.write_text(config.read_text().replace("#threads", "threads"))
    (state / "recording").touch()
    install()
    assert load_config(config).threads == 2
    (uid,) = re.findall(r"^sonoedge:.:(\d+):.*nologin$", (root / "etc/passwd").read_text(), re.MULTILINE)
    assert (state.stat().st_uid, state.stat().st_mode & 0o777) == (int(uid), 0o700)
    assert "video:x:44:sonoedge\n" in (root / "etc/group").read_text()
    assert "include-system-site-packages = true" in (root / "opt/sonoedge/venv/pyvenv.cfg").read_text()
    assert (enabled := root / "etc/systemd/system/multi-user.target.wants/sonoedge.service").is_symlink()
    assert (root / "usr/local/bin/sonoedge").resolve() == root / re.findall(r"ExecStart=/(\S+)", UNIT)[0]
    assert list(
        root.glob("opt/sonoedge/venv/lib/*/site-packages/sonoedge/streaming/viewing/static/index.html")
    )
    subprocess.run([root / "usr/local/bin/sonoedge", "serve", "--help"], env=environment, check=True)

    install("--uninstall")
    assert not enabled.is_symlink() and not (root / "opt/sonoedge/venv").exists()
    assert config.exists() and (state / "recording").exists()
    install("--purge")
    assert not list(root.rglob("*sonoedge*")) and "sonoedge" not in (root / "etc/passwd").read_text()
