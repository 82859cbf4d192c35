"""What runs the front end and the network, behind one interface."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

from ..choices import BackendName, MaskMode, Precision
from ..errors import InputError

if TYPE_CHECKING:
    from ..bundle import Bundle
    from .interface import Backend

# A desktop or container with a GPU, a Jetson by its device or by its release file, and WSL with NVIDIA's driver.
_SIGNS_OF_A_GPU = ("/dev/nvidiactl", "/dev/nvgpu", "/etc/nv_tegra_release", "/usr/lib/wsl/lib/libcuda.so.1")


def gpu_present() -> bool:
    """Whether this machine has an NVIDIA GPU, even one that this user may not open."""
    return any(Path(sign).exists() for sign in _SIGNS_OF_A_GPU)


def open_backend(
    bundle: "Bundle",
    name: BackendName | str = "auto",
    threads: int | None = None,
    *,
    precision: Precision | None = None,
    masks: MaskMode = "fixed",
) -> "Backend":
    """`auto` takes the CPU only where there is no GPU: a GPU that does not work is an error.

    By default the precision is the lowest that export accepted: float16 on a GPU, INT8 on a CPU that has it.
    """
    manifest = bundle.manifest
    if name not in get_args(BackendName):
        raise InputError(f"there is no backend {name!r}. Choose from {', '.join(get_args(BackendName))}.")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    if masks not in get_args(MaskMode):
        raise InputError(f"masks must be fixed or fresh, not {masks!r}.")
    if masks == "fresh" and manifest.keeps_seed:
        raise InputError(
            f"the MWUR of {manifest.name} moves too much with the masks, so they must stay fixed."
        )
    if precision not in (None, "float32", *manifest.parity):
        raise InputError(
            f"{manifest.name} was not checked in {precision}. Export it with --precision {precision}."
        )
    if name == "cpu" or (name == "auto" and not gpu_present()):
        from .cpu.backend import CpuBackend

        return CpuBackend(bundle, precision, masks, threads)
    from .cuda.backend import open_cuda_backend

    return open_cuda_backend(bundle, name, precision, masks)
