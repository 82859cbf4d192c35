"""Each command runs in an empty network namespace, where strace sees every address that it tries."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

STORED = Path(__file__).parents[1] / "stored" / "version_1"
ALONE = ["unshare", "--net", "--map-root-user"]
pytestmark = pytest.mark.skipif(
    not (shutil.which("strace") and shutil.which("unshare")) or subprocess.call([*ALONE, "true"]) != 0,
    reason="needs strace, and the right to make a network namespace",
)

SERVE = """
import subprocess, sys, time
from sonoedge.edge import open_recording
from sonoedge.streaming import FramePublisher, ResultSubscriber

serve = ["serve", "--bundle", sys.argv[1], "--frames", "ipc://frames", "--results", "ipc://results"]
with subprocess.Popen([sys.executable, "-m", "sonoedge.cli", *serve]) as daemon:
    try:
        with FramePublisher("ipc://frames") as scanner, ResultSubscriber("ipc://results") as display:
            assert display.next_status(200) and scanner.wait_for_subscriber(60)
            scanner.send(next(iter(open_recording(sys.argv[2]))).frame)
            assert display.receive(60)
            time.sleep(8)  # Telemetry is sent some seconds after the work that it reports.
    finally:
        daemon.terminate()
"""
NETWORK = """
from torch import nn
def make():
    return nn.Sequential(nn.Conv2d(24, 4, 1), nn.Dropout(), nn.Conv2d(4, 2, 1), nn.Sigmoid())
"""


def traces_left(folder, *arguments):
    """The internet addresses that were tried, and the files that were left in the home folder."""
    (home := folder / "home").mkdir()
    # Libraries keep quiet by themselves where they find a CI server.
    unset = ("ORT_", "XDG_", "CI", "GITHUB_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "connect,sendto,sendmsg,sendmmsg", "-o", "calls"]
    done = subprocess.run(
        [*ALONE, *strace, sys.executable, *arguments],
        cwd=folder,
        env={**environment, "HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    tried = [line for line in (folder / "calls").read_text().splitlines() if "AF_INET" in line]
    return tried + [str(path) for path in home.rglob("*") if path.is_file()]


def test_an_attempt_would_be_seen(tmp_path):
    (seen,) = traces_left(tmp_path, "-c", "import socket; socket.socket().connect_ex(('127.0.0.1', 9))")
    assert "127.0.0.1" in seen


def test_serve(tmp_path):
    assert traces_left(tmp_path, "-c", SERVE, STORED / "focused", STORED / "recording.h5") == []


def test_replay(tmp_path):
    arguments = ("replay", STORED / "recording.h5", "--out", "results.h5")
    assert traces_left(tmp_path, "-m", "sonoedge.cli", *arguments) == []


def test_export(tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    exec(NETWORK, names := {})
    torch.save(names["make"]().state_dict(), tmp_path / "w.pt")
    arguments = ("--model", "net.py:make", "--weights", "w.pt", "--front-end", "focused", "--out", "bundle")
    assert traces_left(tmp_path, "-m", "sonoedge.cli", "export", *arguments) == []
