"""L1 for the image and Dice for the mask."""

from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

# In pixels. It gives a frame with no foreground a Dice of 1 when nothing is marked, and a slope towards that.
_DICE_SMOOTHING = 50.0
_FRAME = (-3, -2, -1)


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
