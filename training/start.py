"""The trained weights that a run is to fine-tune."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..edge.errors import InputError
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.uncertainty import MASK_THRESHOLD
from .network import DualBranchUNet
from .recipe import BUILT_IN, Recipe
from .trainer import build_network

WEIGHTS = "weights.safetensors"


def find_start(where: str) -> Path:
    """`where` is "shipped", a finished run's folder, or a weights file."""
    path = BUILT_IN / "focused.safetensors" if where == "shipped" else Path(where)
    path = path / WEIGHTS if path.is_dir() else path
    if not path.is_file() or path.suffix != ".safetensors":
        raise InputError(f"--from {where} is not `shipped`, a finished run's folder or a .safetensors file.")
    return path


def load_start(path: Path, recipe: Recipe, spec: FrontEndSpec) -> DualBranchUNet:
    network = build_network(recipe, spec)
    try:
        network.load_state_dict(load_file(path))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again.") from None
    except RuntimeError:
        raise InputError(
            f"{path} does not hold the recipe's network (`{recipe.network}`, width {recipe.width}, front end "
            f"`{recipe.front_end}`). Pass a --recipe with the settings that it was trained with."
        ) from None
    return network.eval()


def mask_guesser(network: DualBranchUNet, spec: FrontEndSpec) -> Callable[[np.ndarray], np.ndarray]:
    """Labels frames with the network's own masks. Untaught, that branch would decay as the encoder moves."""

    def guess(values: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            probability = network(torch.from_numpy(values)[None])[1][0, 0].numpy()
        return probability if spec.takes_one_way else probability > MASK_THRESHOLD

    return guess
