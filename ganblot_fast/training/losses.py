"""The paper's losses. Images are [N, 1, H, W] in [-1, 1], and masks the same shape in {0, 1}."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast import ops
from ganblot_fast.model.pixels import VALUE_RANGE

_HALO = 4  # Pixels around a mask that its band still darkens.


def synthesizer_loss(
    adversarial: Tensor, band: Tensor, histogram: Tensor, code: Tensor, texture: Tensor
) -> Tensor:
    """L_G, on the synthesis path."""
    return adversarial + band + 10 * histogram + 0.1 * code + 0.1 * texture


def joint_loss(band: Tensor, reconstruction: Tensor, synthesizer: Tensor) -> Tensor:
    """What synthesizer and segmentor minimise together: the self-supervision path, and L_G."""
    return band + 10 * reconstruction + 10 * synthesizer


def pairing_loss(scores: Tensor, rival_scores: Tensor) -> Tensor:
    """The relativistic pairing loss: low where each patch outscores its rival."""
    return F.softplus(rival_scores - scores).mean()


def gradient_penalty(scores: Tensor, images: Tensor) -> Tensor:
    """R1 on real images and R2 on generated ones: half the squared gradient, per patch."""
    (gradient,) = torch.autograd.grad(scores.sum(), images, create_graph=True)
    return gradient.square().sum() / (2 * scores.numel())


def band_loss(logits: Tensor, masks: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, masks)


def reconstruction_loss(rebuilt: Tensor, images: Tensor) -> Tensor:
    return F.l1_loss(rebuilt, images)


def histogram_loss(images: Tensor, masks: Tensor, styles: Tensor, style_masks: Tensor) -> Tensor:
    """Background against background, and bands against bands.

    One histogram of everything would ask an empty mask for as many dark pixels as the style has.
    """
    regions, style_regions = _regions(masks), _regions(style_masks)
    in_both = regions.amax((2, 3), keepdim=True) * style_regions.amax((2, 3), keepdim=True)
    return ops.histogram_loss(
        images.expand_as(regions),
        styles.expand_as(style_regions),
        VALUE_RANGE,
        weights=regions * in_both,
        target_weights=style_regions * in_both,
    )


def code_loss(codes: Tensor, style_codes: Tensor) -> Tensor:
    return (1 - F.cosine_similarity(codes, style_codes)).mean()


def texture_loss(grams: Sequence[Tensor], style_grams: Sequence[Tensor]) -> Tensor:
    """The relative distance of Gram matrices [N, C, C], so that faint grain counts like strong."""
    norm = torch.linalg.matrix_norm
    distances = [
        norm(ours - theirs) / (norm(ours) + norm(theirs) + 1e-3)
        for ours, theirs in zip(grams, style_grams, strict=True)
    ]
    return torch.stack(distances).mean()


def _regions(masks: Tensor) -> Tensor:
    """[N, 2, H, W]: the background clear of any band's halo, and the bands."""
    near_band = F.max_pool2d(masks, 2 * _HALO + 1, stride=1, padding=_HALO)
    return torch.cat([1 - near_band, masks], dim=1)
