"""Compiles kernels.cu for one GPU."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from ...errors import InputError
from ...front_ends import features, levels
from .cache import cache_path, cached


def kernel_source() -> str:
    constants = {
        "SUB_APERTURES": features.SUB_APERTURES,
        "REAL": features.REAL.start,
        "IMAG": features.IMAG.start,
        "GEOMETRY": features.GEOMETRY.start,
        "LOWEST_LEVEL": f"{features.LOWEST_LEVEL:e}f",
        "SMALLEST_POWER": f"{levels.SMALLEST_POWER:e}f",
        "HEADROOM": f"{10 ** (levels.HEADROOM_DB / 10):e}f",
    }
    definitions = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return definitions + Path(__file__).with_name("kernels.cu").read_text()


def find_nvcc() -> str | None:
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def compiled_kernels(capability: tuple[int, int]) -> bytes:
    """A cubin. Once it is cached no compiler is needed, which PyCUDA's own cache would still call."""
    source, architecture = kernel_source(), "sm_{}{}".format(*capability)

    def compile_source() -> bytes:
        if (nvcc := find_nvcc()) is None:
            raise InputError(
                "the GPU's front end needs nvcc, once. Install the CUDA toolkit, or put it on PATH."
            )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernels.cu").write_text(source)
            command = [nvcc, "--cubin", f"-arch={architecture}", "kernels.cu"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise InputError(f"{nvcc} failed for {architecture}: {' '.join(done.stderr.split())}")
            return Path(folder, "kernels.cubin").read_bytes()

    return cached(cache_path(".cubin", source, architecture), compile_source)
