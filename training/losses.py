"""The thesis's three losses, and ours, which makes MWUR follow the error."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from ..edge.uncertainty import BACKGROUND_WEIGHT, FOREGROUND_WEIGHT
from .recipe import Recipe

# In pixels. It gives a frame with no foreground a Dice of 1 when nothing is marked, and a slope towards that.
_DICE_SMOOTHING = 50.0
_FRAME = (-3, -2, -1)
# Where the spread reward settles, so that the two terms do not pull against each other.
_MWUR_PER_MAE = 0.13
_MWUR_FLOOR = 1e-3
_DARKEST_VISIBLE = 0.05
_LEAST_VISIBLE_SHARE = 0.65
# The square root has no slope where every pass agrees.
_SMALLEST_VARIANCE = 1e-12


def passes_needed(recipe: Recipe) -> int:
    if recipe.loss in ("mwur", "mae+mwur"):
        return recipe.passes
    return 2 if recipe.spread_reward or recipe.tracking_weight else 1


def branch_losses(
    recipe: Recipe,
    images: Float[Tensor, "passes batch 1 depth width"],
    logits: Float[Tensor, "passes batch 1 depth width"],
    target: Float[Tensor, "batch 1 depth width"],
    mask: Float[Tensor, "batch 1 depth width"],
    is_concentration: bool = False,
) -> tuple[Tensor, Tensor]:
    """Of the reconstruction and of the segmentation branch."""
    known, mask = mask[:, 0, 0, 0].isfinite(), mask.nan_to_num().expand_as(logits)
    on_mask = dice_loss(logits.sigmoid(), mask, is_concentration)
    if recipe.loss == "focused":
        on_image = image_loss(images, target, recipe.spread_reward)
        if recipe.tracking_weight:
            on_image = on_image + recipe.tracking_weight * tracking_loss(images, logits, target)
        # Gives Dice a slope where the sigmoid is flat.
        entropy = functional.binary_cross_entropy_with_logits(logits, mask, reduction="none").mean(_FRAME)
        on_mask = on_mask + 5 * entropy
    else:
        share = {"mae": 0.0, "mwur": 1.0, "mae+mwur": recipe.mwur_share}[recipe.loss]
        on_image = (1 - share) * functional.l1_loss(images.mean(0), target)
        if share:
            on_image = on_image + share * mwur(images, logits).mean()
    return on_image, (on_mask * known).mean()


def _weight(logits: Float[Tensor, "passes *frames"]) -> Float[Tensor, "*frames"]:
    return torch.where((logits > 0).any(0), FOREGROUND_WEIGHT, BACKGROUND_WEIGHT)


def mwur(
    images: Float[Tensor, "passes batch 1 depth width"], logits: Float[Tensor, "passes batch 1 depth width"]
) -> Float[Tensor, " batch"]:
    """As at inference. Its gradient reaches every pass, through the pixels that are the median."""
    spread = ((images - images.mean(0)).square().mean(0) + _SMALLEST_VARIANCE).sqrt()
    ordered = (spread * _weight(logits)).flatten(1).sort().values
    pixels = ordered.shape[1]
    return ordered[:, [(pixels - 1) // 2, pixels // 2]].mean(1)


def image_loss(
    images: Float[Tensor, "passes batch 1 depth width"],
    target: Float[Tensor, "batch 1 depth width"],
    spread_reward: float,
) -> Tensor:
    """L1, less a reward for the distance between two passes.

    With a reward of 1 this is the continuous ranked probability score, at whose minimum the passes spread as
    widely as the error. A smaller reward keeps the spread in proportion to it, and the mean less noisy.
    """
    # Clamped as at inference, but a pixel pushed beyond black or white can still be pulled back.
    shown = images + (images.clamp(0, 1) - images).detach()
    loss = (shown - target).abs().mean()
    if spread_reward:
        loss = loss - spread_reward / 2 * (images[0].clamp(0, 1) - images[1].clamp(0, 1)).abs().mean()
    return loss


def dice_loss(
    probability: Float[Tensor, "*frames 1 depth width"],
    mask: Float[Tensor, "*frames 1 depth width"],
    is_concentration: bool,
) -> Float[Tensor, "*frames"]:
    """Plain Dice drives each pixel to 0 or 1. With squares, it is best at the true concentration."""
    total = probability.square() + mask.square() if is_concentration else probability + mask
    return 1 - (2 * (probability * mask).sum(_FRAME) + _DICE_SMOOTHING) / (
        total.sum(_FRAME) + _DICE_SMOOTHING
    )


def tracking_loss(
    images: Float[Tensor, "2 batch 1 depth width"],
    logits: Float[Tensor, "2 batch 1 depth width"],
    target: Float[Tensor, "batch 1 depth width"],
) -> Tensor:
    """How far each frame's MWUR, as two passes estimate it, is from a fixed share of its MAE.

    A median ignores a large error in a small part of the frame, unless the network learns to answer it
    with more spread everywhere.
    """
    shown = images.clamp(0, 1)
    error = (shown.mean(0) - target).abs().mean(_FRAME).detach()
    wur = (shown[0] - shown[1]).abs() * _weight(logits)
    log_wur = (functional.avg_pool2d(wur, 4) + _MWUR_FLOOR).log().flatten(1)
    # Spread on black would show as specks of echo, so black pixels and mostly black frames are left alone.
    visible = (functional.avg_pool2d(target, 4) > _DARKEST_VISIBLE).flatten(1)
    share = visible.float().mean(1)
    mean = (log_wur * visible).mean(1) / share.clamp(min=_LEAST_VISIBLE_SHARE)
    # The value is the median's and the slope is the mean's, so that every visible pixel learns from it.
    log_mwur = mean + (log_wur.median(1).values - mean).detach()
    wanted = (_MWUR_PER_MAE * error + _MWUR_FLOOR).log()
    misses = functional.smooth_l1_loss(log_mwur, wanted, reduction="none", beta=0.2)
    return (misses * (share > _LEAST_VISIBLE_SHARE)).mean()
