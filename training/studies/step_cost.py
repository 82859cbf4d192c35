"""What a training step through T passes costs, with the encoder run once and run T times."""

import time
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from ..examples import Examples
from ..losses import branch_losses, passes_needed
from ..recipe import Recipe
from ..team import ALONE
from ..trainer import sample, trainee

_TIMED_STEPS = 3


class StepCost(NamedTuple):
    operations: int
    """Floating-point, in the convolutions, forward and backward."""
    seconds: float


def step_cost(recipe: Recipe, examples: Examples, encoder_runs_once: bool) -> StepCost:
    network, passes = trainee(recipe, examples.spec, 1, ALONE.device), passes_needed(recipe)
    rows = torch.arange(recipe.batch).numpy() % len(examples)
    batch = examples.batch(rows, mirrored=rows < 0)
    values, target, mask = (torch.from_numpy(part).to(ALONE.device).float() for part in batch)

    def step() -> float:
        start_s = time.perf_counter()
        if encoder_runs_once:
            images, logits = sample(recipe, network, values, passes)
        else:
            each = [sample(recipe, network, values, 1) for _ in range(passes)]
            images, logits = map(torch.cat, zip(*each, strict=True))
        torch.stack(branch_losses(recipe, images, logits, target, mask)).sum().backward()
        if values.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start_s

    with FlopCounterMode(display=False) as counter:
        step()
    return StepCost(counter.get_total_flops(), min(step() for _ in range(_TIMED_STEPS)))
