"""The training loop. Step i follows from (seed, i), so a resumed run ends where an unbroken one would."""

import time
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from ..edge.errors import CheckFailed, InputError
from ..edge.front_ends.plan import input_shape
from ..edge.front_ends.spec import FrontEndSpec
from ..edge.outputs import write_whole
from ..edge.progress import Progress
from .examples import Examples
from .losses import branch_losses, passes_needed
from .network import DropoutRates, DualBranchUNet, FocusedUNet, thesis_network
from .optimiser import OPTIMISERS
from .recipe import Recipe
from .team import ALONE, Team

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


def trainee(recipe: Recipe, spec: FrontEndSpec, steps: int, device: torch.device) -> DualBranchUNet:
    torch.manual_seed(recipe.seed)
    network = build_network(recipe, spec)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Dropout):
            network.set_submodule(name, _PooledDropout(module.p))
        elif isinstance(module, nn.BatchNorm2d):
            # The statistics of a short run must forget their starting values sooner.
            module.momentum = min(max(_NORM_MOMENTUM, 15 / steps), 1)
    return network.to(device, memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]


def sample(recipe: Recipe, network: DualBranchUNet, values: Tensor, passes: int) -> tuple[Tensor, Tensor]:
    """Images and mask logits, with the passes as their first axis."""
    # Elsewhere bfloat16 is emulated, and far slower than float32.
    is_fast = torch.cuda.is_bf16_supported(False) if values.is_cuda else get_cpu_capability() == "AVX512"
    with torch.autocast(values.device.type, torch.bfloat16, recipe.precision == "bfloat16" and is_fast):
        images, logits = network.sample(values, passes)
    return images.unflatten(0, (passes, -1)), logits.unflatten(0, (passes, -1))


def _batch_indices(recipe: Recipe, step: int, count: int) -> np.ndarray:
    epochs, places = np.divmod(step * recipe.batch + np.arange(recipe.batch), count)
    orders = {
        epoch: np.random.default_rng((recipe.seed, 0, epoch)).permutation(count) for epoch in set(epochs)
    }
    return np.array([orders[epoch][place] for epoch, place in zip(epochs, places, strict=True)])


def fit(
    recipe: Recipe,
    examples: Examples,
    checkpoint: Path,
    start: dict[str, Tensor] | None = None,
    team: Team = ALONE,
) -> DualBranchUNet:
    """Train from `checkpoint` if it exists, else from the weights `start`, else from nothing."""
    spec, steps, share = examples.spec, recipe.step_count(len(examples)), team.share(recipe.batch)
    network = trainee(recipe, spec, steps, team.device)
    optimiser = OPTIMISERS[recipe.optimiser](network, recipe, steps)
    # A few frames of one probe must not replace the statistics that a trained network came with.
    frozen_from = 0 if start else steps * (_FROZEN_NORM_FROM if recipe.optimiser == "muon" else 1)
    first_step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, team.device, weights_only=True)
        if saved["version"] != CHECKPOINT_VERSION:
            raise InputError(
                f"{checkpoint} is a version {saved['version']} checkpoint. Upgrade sonoedge to open it."
            )
        first_step, start = saved["step"], saved["model_state_dict"]
        optimiser.load_state_dict(saved["optimiser"])
    if start is not None:
        network.load_state_dict(start)

    next_save_s = time.monotonic()
    is_hidden = None if team.leads and first_step < steps else True
    progress = Progress(range(first_step, steps), "training", steps, initial=first_step, disable=is_hidden)
    for step in progress:
        rng = np.random.default_rng((recipe.seed, 1, step))
        torch.manual_seed(int(rng.integers(2**62)) + team.rank)
        indices, mirrored = _batch_indices(recipe, step, len(examples)), rng.random(recipe.batch) < 0.5
        batch = examples.batch(indices[share], mirrored[share])
        values, target, mask = (torch.from_numpy(part).to(team.device).float() for part in batch)
        network.train(step < frozen_from)
        images, logits = sample(recipe, network, values, passes_needed(recipe))
        on_image, on_mask = branch_losses(recipe, images, logits, target, mask, spec.takes_one_way)
        (on_image + recipe.mask_weight * on_mask).backward()
        losses = torch.stack([on_image, on_mask]).detach()
        gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
        team.average([losses, *gradients, *filter(torch.is_floating_point, network.buffers())])
        if not losses.isfinite().all():
            raise CheckFailed(f"The loss is not finite at step {step}. Lower the recipe's learning_rate.")
        optimiser.step(step)
        progress.set_postfix(image=f"{losses[0]:.4f}", mask=f"{losses[1]:.3f}", refresh=False)

        if team.leads and ((now_s := time.monotonic()) >= next_save_s or step + 1 == steps):
            state = {"model_state_dict": network.state_dict(), "optimiser": optimiser.state_dict()}
            # Through memory, because PyTorch does not say why a write failed.
            torch.save({"version": CHECKPOINT_VERSION, "step": step + 1, **state}, content := BytesIO())
            write_whole(checkpoint, content.getvalue())
            next_save_s = now_s + max(
                _CHECKPOINT_EVERY_S, (time.monotonic() - now_s) / _CHECKPOINT_COST_SHARE
            )

    trained = build_network(recipe, spec)
    trained.load_state_dict(network.state_dict())
    return trained.eval()
