"""The strips that a run learns from, each with its style code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ganblot_fast.data.corpus import Sample
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.training.augment import augment


@dataclass(frozen=True)
class StylePool:
    strips: list[Sample]  # The corpus as it is, then its augmented copies.
    codes: Tensor


def build_pool(
    corpus: Sequence[Sample],
    variants: int,
    encoder: StyleEncoder,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> StylePool:
    """Codes come from whole strips, as they do at synthesis. `advance` is told the progress."""
    strips = [*corpus, *(augment(corpus[n % len(corpus)], rng) for n in range(variants))]
    codes = []
    for batch in encoder.encode_strips([strip.image for strip in strips]):
        codes.append(batch)
        advance(len(batch))
    return StylePool(strips, torch.cat(codes))


def choose_showcase(corpus: Sequence[Sample], codes: Tensor, count: int = 8) -> list[int]:
    """The positions of strips with clear bands whose codes lie far apart."""
    ranked = sorted(range(len(corpus)), key=lambda n: -_clarity(corpus[n]))
    candidates = ranked[: max(count, len(ranked) // 2)]
    chosen = [candidates.pop(0)]
    while candidates and len(chosen) < count:
        gaps = torch.cdist(codes[candidates], codes[chosen]).amin(1)
        chosen.append(candidates.pop(int(gaps.argmax())))
    return chosen


def _clarity(strip: Sample) -> float:
    """How well the mask accounts for what is dark: a correlation."""
    if strip.mask.std() == 0 or strip.image.std() == 0:
        return -1.0
    return -float(np.corrcoef(strip.image.ravel(), strip.mask.ravel())[0, 1])
