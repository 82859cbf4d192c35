"""The units, as the installer puts them together, against systemd's own checks."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SYSTEMD = Path(__file__).parents[2] / "systemd"
pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


def sandboxed(name):
    return (SYSTEMD / f"{name}.service").read_text() + (SYSTEMD / "sandbox.conf").read_text()


def verify(unit):
    # An unknown key is a remark, not an exit code, so there must be no remark.
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "sonoedge" not in done.stderr, done.stderr


@pytest.mark.parametrize("name", ["sonoedge", "sonoedge@left", "sonoedge-view", "sonoedge-view@left"])
def test_a_unit_verifies_and_is_sandboxed(tmp_path, name):
    unit = tmp_path / f"{name}.service"
    unit.write_text(sandboxed(name.partition("@")[0]).replace("/opt/sonoedge/venv/bin/sonoedge", "/bin/true"))
    verify(unit)
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=30", unit], check=True)


def test_the_daemons_sandbox_does_not_hide_the_gpu():
    settings = dict(re.findall(r"^(\w+)=(.*)", sandboxed("sonoedge"), re.MULTILINE))
    assert (settings["Type"], settings["Restart"], settings["LimitCORE"]) == ("notify", "always", "0")
    hiding = {"PrivateDevices", "DeviceAllow", "ProtectClock", "ProcSubset", "MemoryDenyWriteExecute"}
    assert not hiding & {*settings}


def test_every_gpu_gets_its_device_file(tmp_path):
    verify(SYSTEMD / "sonoedge-gpu.service")
    for bus, minor in (("0000:01:00.0", 0), ("0000:41:00.0", 2)):
        (tmp_path / bus).mkdir()
        (tmp_path / bus / "information").write_text(f"Bus Location: \t {bus}\nDevice Minor: \t {minor}\n")
    unit = (SYSTEMD / "sonoedge-gpu.service").read_text()
    unit = unit.replace("/proc/driver/nvidia/gpus", str(tmp_path)).replace("/usr/bin/nvidia-modprobe", "echo")
    script = "\n".join(re.findall(r"^ExecStart=-(.*)", unit, re.MULTILINE))
    calls = subprocess.check_output(["sh", "-ec", script], text=True).splitlines()
    assert calls == ["-c 255", "-c 0", "-c 2", "-u -c 0"]
