"""Mining: which priors enter the loss.

Nearly every prior is background, and nearly all of those are easy. Summed, they would drown the
few positives, so each image keeps only the priors that the network gets most wrong.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from multibox.ssd.matching import Matches
from multibox.ssd.settings import Mining


class Selection(NamedTuple):
    """The priors to learn from: two disjoint masks, bool `[B, P]`."""

    positive: Tensor
    negative: Tensor


@torch.no_grad()
def mine(
    confidence_loss: Tensor,
    location_loss: Tensor,
    matches: Matches,
    has_objects: Tensor,
    settings: Mining,
) -> Selection:
    """Choose each image's positives and negatives.

    Args:
        confidence_loss: Each prior's loss against its label, background if unmatched, `[B, P]`.
        location_loss: Unweighted, and 0 where unmatched, `[B, P]`.
        matches: The result of `match`.
        has_objects: Bool `[B]`. An image without any gives `min_negatives` negatives.
        settings: The kind of mining, and its numbers.
    """
    positive = matches.positive
    background = ~positive & ~matches.on_ignored
    if settings.kind == "none":
        return Selection(positive, background)

    if settings.kind == "max_negative":
        eligible = background & ~matches.outside & (matches.best_iou < settings.negative_iou)
        quota = (positive.sum(dim=1) * settings.negative_ratio).long()
        quota = quota.clamp(min=settings.min_negatives)
        return Selection(positive, hardest(confidence_loss, eligible, quota))

    # Hard examples: positives compete too. As in Caffe, a prior that is outside wastes its place.
    quota = torch.where(has_objects, settings.sample_size, settings.min_negatives)
    chosen = hardest(confidence_loss + location_loss, positive | background, quota)
    return Selection(chosen & positive, chosen & background & ~matches.outside)


def hardest(loss: Tensor, eligible: Tensor, quota: Tensor) -> Tensor:
    """Bool `[B, P]`: the `quota[b]` eligible priors of highest loss in each image, or all of them.

    Of equal losses, the lower index is taken.
    """
    order = torch.where(eligible, loss, -torch.inf).argsort(dim=1, descending=True, stable=True)
    # A mask keeps every shape fixed; a top-k per image would read each quota back from the GPU.
    in_quota = torch.arange(loss.shape[1], device=loss.device) < quota[:, None]
    return torch.zeros_like(eligible).scatter(1, order, in_quota) & eligible
