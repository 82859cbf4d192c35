"""The checks behind `sonoedge doctor`. Each gives what it found, or raises CheckFailed with the mend."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ...edge.backends import gpu_present
from ...edge.errors import CheckFailed, InputError, SonoedgeError
from .. import ResultSubscriber
from ..wire.endpoints import reached_locally
from ..wire.outlet import Outlet
from ..wire.subscription import Subscription
from .config import Config
from .worker import open_reconstructor

_DEVICE_NODES = ("nvmap", "nvgpu/igpu0/ctrl", "nvhost-ctrl-gpu", "nvidiactl", "nvidia[0-9]*", "dxg")
_TENSORRT_MEND = (
    "On a Jetson: sudo apt install python3-libnvinfer, and make the venv from /usr/bin/python3 with "
    '--system-site-packages. Elsewhere, in the checkout: pip install ".[tensorrt]"'
)
_DLA_MEND = "Run: sudo apt install nvidia-l4t-dla-compiler"
_ANSWER_S = 2.5


class Finding(NamedTuple):
    name: str
    level: Literal["ok", "skip", "warn", "FAIL"]
    text: str


def examine(config: Config) -> Iterator[Finding]:
    yield _run("Python", _python, needed=True)
    uses_gpu = config.backend != "cpu" and (config.backend != "auto" or gpu_present())
    gpu_checks = (
        ("GPU permissions", gpu_permissions, True),
        ("CUDA", _cuda, True),
        ("PyCUDA", _pycuda, True),
        ("TensorRT", _tensorrt, config.backend == "tensorrt"),
        ("power mode", _power_mode, False),
    )
    for name, check, needed in gpu_checks:
        if uses_gpu:
            yield _run(name, check, needed=needed)
        else:
            yield Finding(
                name, "skip", "the backend is cpu" if config.backend == "cpu" else "no NVIDIA GPU here"
            )
    yield _run("bundle", lambda: _bundle(config), needed=True)
    yield _run("results endpoint", lambda: _results(config), needed=True)
    yield _run("frames endpoint", lambda: _frames(config), needed=False)


def _run(name: str, check: Callable[[], str], *, needed: bool) -> Finding:
    try:
        return Finding(name, "ok", check())
    except (SonoedgeError, OSError) as error:
        # Only an absent scanner or a slow power mode can wait; a setting that `serve` refuses cannot.
        return Finding(name, "FAIL" if needed or not isinstance(error, CheckFailed) else "warn", str(error))


def _output(*command: str, mend: str) -> str:
    """From another process, since a broken driver can take its importer down with it."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (FileNotFoundError, subprocess.TimeoutExpired):
        raise CheckFailed(f"{command[0]} is not on the PATH, or does not answer. {mend}") from None
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise CheckFailed(f"{last_words}. {mend}")
    return done.stdout.strip()


def _python() -> str:
    return f"{platform.python_version()} on {platform.machine()}, in {sys.prefix}"


def gpu_permissions(devices: Path = Path("/dev")) -> str:
    nodes = [node for pattern in _DEVICE_NODES for node in sorted(devices.glob(pattern))]
    if devices / "nvmap" in nodes:  # only a Jetson's CUDA needs these
        nodes += sorted(devices.glob("dri/renderD*"))
    if not nodes:
        raise CheckFailed('/dev has no NVIDIA device. Install the driver, or set backend = "cpu".')
    if closed := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        raise CheckFailed(
            f"this user cannot open {', '.join(map(str, closed))}. "
            "Run: sudo usermod -aG video,render USER, and log in again."
        )
    return f"{len(nodes)} device nodes are open to this user"


def _cuda() -> str:
    from ...edge.backends.cuda.kernels import find_nvcc

    mend = "Install CUDA (Jetson: sudo apt install nvidia-jetpack), and add /usr/local/cuda/bin to the PATH."
    release = re.search(r"release [\d.]+", _output(find_nvcc() or "nvcc", "--version", mend=mend))
    return f"nvcc {release[0] if release else 'of an unknown release'}"


def _pycuda() -> str:
    code = "import pycuda, pycuda.driver as d; d.init(); print(pycuda.VERSION_TEXT, 'on', d.Device(0).name())"
    mend = 'Mend the two checks above; then, in the checkout: pip install ".[cuda]"'
    return _output(sys.executable, "-c", code, mend=mend)


def _tensorrt() -> str:
    try:
        version = _output(
            sys.executable, "-c", "import tensorrt; print(tensorrt.__version__)", mend=_TENSORRT_MEND
        )
    except CheckFailed as error:
        if "libnvdla_compiler.so" in str(error):
            raise CheckFailed(str(error).replace(_TENSORRT_MEND, _DLA_MEND)) from None
        raise
    if not (10, 13) <= tuple(map(int, re.findall(r"\d+", version)[:2])) < (12, 0):
        raise CheckFailed(f"{version} is outside 10.13 to 11. On a Jetson, install JetPack 7.")
    return version


def _power_mode() -> str:
    if not (nvpmodel := shutil.which("nvpmodel") or shutil.which("nvpmodel", path="/usr/sbin")):
        return "no nvpmodel here, so not a Jetson"
    answer = _output(nvpmodel, "-q", mend="Try: sudo nvpmodel -q")
    mode = match[1] if (match := re.search(r"Power Mode: *(\S+)", answer)) else "an unknown mode"
    if not mode.startswith("MAXN"):
        raise CheckFailed(
            f"{mode} holds the clocks down. For the full frame rate, run sudo nvpmodel -m ID with the ID of "
            "MAXN in /etc/nvpmodel.conf."
        )
    return mode


def _bundle(config: Config) -> str:
    with open_reconstructor(config) as reconstructor:
        bundle = reconstructor.bundle
        calibrated = "calibrated" if bundle.calibration else "not calibrated"
        return f"{bundle.name}, {calibrated}, reproduces its known frames on {reconstructor.backend.name}"


def _results(config: Config) -> str:
    keys = config.results_curve and config.results_curve.load()
    try:
        Outlet(config.results, keys, flush_s=0).close()
    except InputError as error:
        with ResultSubscriber(
            reached_locally(config.results), keys=keys and keys.own(), backlog=0
        ) as subscriber:
            if subscriber.next_status(_ANSWER_S):
                return f"a sonoedge daemon is serving on {config.results}"
        raise CheckFailed(
            f"{error} Stop what holds it (ss -ltnp), or choose another for `results`."
        ) from None
    return f"{config.results} is free"


def _frames(config: Config) -> str:
    # With no topic, so that a sender that waits for the daemon does not take us for it.
    keys = config.frames_curve and config.frames_curve.load()
    subscription = Subscription(config.frames, keys, [], lambda _: None)
    subscription.start()
    connected = subscription.wait_until_connected(_ANSWER_S)
    subscription.close()
    if not connected:
        raise CheckFailed(
            f"no scanner answers at {config.frames}; the daemon will wait for one. "
            "If it is running, check `frames`, its firewall and the keys."
        )
    return f"a publisher answers at {config.frames}"
