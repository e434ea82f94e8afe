"""How well a network drew one lesion."""

from torch import Tensor
from torch.nn import functional


def contour_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Give Dice plus cross-entropy. Dice has squares below the line, since without them it favours large contours."""
    return 1 - overlap(logits.sigmoid(), target, 5) + functional.binary_cross_entropy_with_logits(logits, target)


def overlap(drawn: Tensor, target: Tensor, smoothing: float = 1e-6) -> Tensor:
    return (2 * (drawn * target).sum() + smoothing) / ((drawn * drawn).sum() + (target * target).sum() + smoothing)
