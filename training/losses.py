"""L1 for the image, Dice for the mask, and a term that makes MWUR follow the error."""

from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from ..edge.uncertainty import BACKGROUND_WEIGHT, FOREGROUND_WEIGHT

# In pixels. It gives a frame with no foreground a Dice of 1 when nothing is marked, and a slope towards that.
_DICE_SMOOTHING = 50.0
_FRAME = (-3, -2, -1)
# Where the spread reward settles, so that the two terms do not pull against each other.
_MWUR_PER_MAE = 0.13
_MWUR_FLOOR = 1e-3


def image_loss(
    images: Float[Tensor, "passes batch 1 depth width"],
    target: Float[Tensor, "batch 1 depth width"],
    spread_reward: float,
) -> Tensor:
    """L1, less a reward for the distance between two passes.

    With a reward of 1 this is the continuous ranked probability score, at whose minimum the passes spread as
    widely as the error. A smaller reward keeps the spread in proportion to the error, and the mean less noisy.
    """
    # Clamped as at inference, but a pixel pushed beyond black or white can still be pulled back.
    shown = images + (images.clamp(0, 1) - images).detach()
    loss = (shown - target).abs().mean()
    if spread_reward:
        loss = loss - spread_reward / 2 * (images[0].clamp(0, 1) - images[1].clamp(0, 1)).abs().mean()
    return loss


def mask_loss(
    logits: Float[Tensor, "passes batch 1 depth width"], mask: Float[Tensor, "batch 1 depth width"]
) -> Tensor:
    """Each frame's Dice loss, plus the cross-entropy that gives it a slope where the sigmoid is flat."""
    known = mask[:, 0, 0, 0].isfinite()
    mask = mask.nan_to_num().expand_as(logits)
    probability = logits.sigmoid()
    overlap, total = (probability * mask).sum(_FRAME), (probability + mask).sum(_FRAME)
    dice = (2 * overlap + _DICE_SMOOTHING) / (total + _DICE_SMOOTHING)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, mask, reduction="none").mean(_FRAME)
    return ((1 - dice + 5 * cross_entropy) * known).mean()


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
    weight = BACKGROUND_WEIGHT + (FOREGROUND_WEIGHT - BACKGROUND_WEIGHT) * (logits > 0).any(0)
    log_wur = (functional.avg_pool2d((shown[0] - shown[1]).abs() * weight, 4) + _MWUR_FLOOR).log().flatten(1)
    # The value is the median's and the slope is the mean's, so that every pixel learns from it.
    log_mwur = log_wur.mean(1) + (log_wur.median(1).values - log_wur.mean(1)).detach()
    return functional.smooth_l1_loss(log_mwur, (_MWUR_PER_MAE * error + _MWUR_FLOOR).log(), beta=0.2)
