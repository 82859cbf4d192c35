import re
import subprocess
import sys

import psutil
from PIL import Image

from sonoedge.edge import open_recording


def test_demo_streams_between_processes_and_leaves_a_picture(tmp_path):
    command = [sys.executable, "-m", "sonoedge.cli", "demo", "--frames", "6", "--out", tmp_path / "my demo"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    made, dropped = map(int, re.search(r"(\d+) of 6 reconstructed, (\d+) dropped", done.stdout).groups())
    assert made + dropped == 6
    assert f"{made} trusted" in done.stdout
    assert "12 of 29 scenes" in done.stdout and re.search(r"audit 3\d +trusted", done.stdout)
    with Image.open(tmp_path / "my demo" / "demo.png") as picture:
        assert picture.width > 3 * picture.height
    assert len(open_recording(tmp_path / "my demo" / "demo-scan.h5")) == 6


def test_a_demo_that_is_terminated_leaves_no_daemon_behind(tmp_path):
    command = [
        sys.executable,
        "-m",
        "sonoedge.cli",
        "demo",
        "--frames",
        "6",
        "--fps",
        "0.1",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        assert any("scanner connected" in line for line in demo.stderr)
        children = psutil.Process(demo.pid).children()
        demo.terminate()
        assert demo.wait(30) == 143
    assert len(children) == 2 and not any(child.is_running() for child in children)
