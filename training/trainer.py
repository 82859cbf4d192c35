"""The training loop. Step i follows from (seed, i), so a resumed run ends where an unbroken one would."""

import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..edge.errors import CheckFailed, InputError
from ..edge.front_ends.plan import input_shape
from ..edge.front_ends.spec import FrontEndSpec
from .examples import Examples
from .losses import image_loss, mask_loss, tracking_loss
from .network import DropoutRates, DualBranchUNet, FocusedUNet, thesis_network
from .optimiser import Optimiser
from .recipe import Recipe

CHECKPOINT_VERSION = 1
_CHECKPOINT_EVERY_S = 10.0
_CHECKPOINT_COST_SHARE = 0.02
# Small batches make batch norm noisy, so the last part of a run uses the statistics that inference will.
_FROZEN_NORM_FROM = 0.6
_NORM_MOMENTUM = 0.01


class _PooledDropout(nn.Module):
    """Cuts each mask from one long random run: drawing them anew takes a fifth of a step on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self._pool: Tensor | None = None

    def forward(self, values: Tensor) -> Tensor:
        count = values.numel()
        if self._pool is None:
            kept = torch.rand(4 * count, generator=torch.Generator().manual_seed(count)) >= self._rate
            self._pool = kept.to(values) / (1 - self._rate)
        start = int(torch.randint(3 * count, ()))
        batch, channels, depth, width = values.shape
        return values * self._pool[start : start + count].view(batch, depth, width, channels).permute(
            0, 3, 1, 2
        )


def build_network(recipe: Recipe, spec: FrontEndSpec) -> DualBranchUNet:
    dropout = DropoutRates(*recipe.dropout)
    if recipe.network == "focused":
        return FocusedUNet(recipe.width, dropout)
    return thesis_network(recipe.width, input_shape(spec)[0], dropout)


def _trainee(recipe: Recipe, spec: FrontEndSpec, device: torch.device) -> DualBranchUNet:
    torch.manual_seed(recipe.seed)
    network = build_network(recipe, spec)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Dropout):
            network.set_submodule(name, _PooledDropout(module.p))
        elif isinstance(module, nn.BatchNorm2d):
            module.momentum = _NORM_MOMENTUM
    return network.to(device, memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]


def _batch_indices(recipe: Recipe, step: int, count: int) -> np.ndarray:
    epochs, places = np.divmod(step * recipe.batch + np.arange(recipe.batch), count)
    orders = {
        epoch: np.random.default_rng((recipe.seed, 0, epoch)).permutation(count) for epoch in set(epochs)
    }
    return np.array([orders[epoch][place] for epoch, place in zip(epochs, places, strict=True)])


def fit(
    recipe: Recipe,
    spec: FrontEndSpec,
    examples: Examples,
    checkpoint: Path,
    start: dict[str, Tensor] | None = None,
) -> DualBranchUNet:
    """Train from `checkpoint` if it exists, else from the weights `start`, else from nothing."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = _trainee(recipe, spec, device)
    optimiser = Optimiser(network, recipe.learning_rate, recipe.steps)
    first_step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, device, weights_only=True)
        if saved["version"] != CHECKPOINT_VERSION:
            raise InputError(
                f"{checkpoint} is a version {saved['version']} checkpoint. Upgrade sonoedge to open it."
            )
        first_step, start = saved["step"], saved["model_state_dict"]
        optimiser.load_state_dict(saved["optimiser"])
    if start is not None:
        network.load_state_dict(start)

    passes = 2 if recipe.spread_reward or recipe.tracking_weight else 1
    next_save_s = time.monotonic()
    progress = tqdm(
        range(first_step, recipe.steps), "training", recipe.steps, initial=first_step, disable=None
    )
    for step in progress:
        rng = np.random.default_rng((recipe.seed, 1, step))
        torch.manual_seed(int(rng.integers(2**62)))
        batch = examples.batch(_batch_indices(recipe, step, len(examples)), rng)
        values, target, mask = (torch.from_numpy(part).to(device).float() for part in batch)
        network.train(step < _FROZEN_NORM_FROM * recipe.steps)
        with torch.autocast(device.type, torch.bfloat16, enabled=recipe.precision == "bfloat16"):
            images, logits = (part.unflatten(0, (passes, -1)) for part in network.sample(values, passes))
        on_image, on_mask = image_loss(images, target, recipe.spread_reward), mask_loss(logits, mask)
        loss = on_image + recipe.mask_weight * on_mask
        if recipe.tracking_weight:
            loss = loss + recipe.tracking_weight * tracking_loss(images, logits, target)
        if not loss.isfinite():
            raise CheckFailed(f"The loss is not finite at step {step}. Lower the recipe's learning_rate.")
        loss.backward()
        optimiser.step(step)
        progress.set_postfix(image=f"{on_image.item():.4f}", mask=f"{on_mask.item():.3f}", refresh=False)

        if (now_s := time.monotonic()) >= next_save_s or step + 1 == recipe.steps:
            state = {"model_state_dict": network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save(
                {"version": CHECKPOINT_VERSION, "step": step + 1, **state}, checkpoint.with_suffix(".partial")
            )
            checkpoint.with_suffix(".partial").replace(checkpoint)
            next_save_s = now_s + max(
                _CHECKPOINT_EVERY_S, (time.monotonic() - now_s) / _CHECKPOINT_COST_SHARE
            )

    trained = build_network(recipe, spec)
    trained.load_state_dict(network.state_dict())
    return trained.eval()
