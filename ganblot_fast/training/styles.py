"""The strips that a run learns from, each with its style code."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from ganblot_fast.data.bands import band_mask
from ganblot_fast.data.corpus import Sample
from ganblot_fast.data.sheet import spread
from ganblot_fast.model.pixels import from_grey
from ganblot_fast.training.augment import augment
from ganblot_fast.training.texture import TextureEncoder

_TEXTURE_SIZE = 80, 224  # The middle of a strip stands for its texture.
_KEPT_GRAMS = 4096  # 80 kB each


class StylePool:
    """The corpus as it is, then its augmented copies. What describes a strip is computed once."""

    codes: Tensor  # Of whole strips, as at synthesis. The caller sets them, from `images`.

    def __init__(self, corpus: Sequence[Sample], copies: int, seed: int) -> None:
        rng = np.random.default_rng([seed, 0])
        self._corpus = corpus
        rounds, rest = divmod(copies, len(corpus))
        self._origins = [*range(len(corpus))] * rounds + spread(range(len(corpus)), rest)
        self._strips = [*corpus, *(augment(corpus[n], rng) for n in self._origins)]
        self.images = [strip.image for strip in self._strips]
        self.strip = cache(self._strip)
        self.grams = lru_cache(_KEPT_GRAMS)(self._grams)
        self._is_thresholded = cache(lambda n: (band_mask(corpus[n].image) == corpus[n].mask).all())

    def _strip(self, position: int) -> Sample:
        strip, originals = self._strips[position], len(self._corpus)
        if position >= originals and self._is_thresholded(self._origins[position - originals]):
            # Another exposure hides some faint bands and brings out others.
            return replace(strip, mask=band_mask(strip.image))
        return strip

    @torch.no_grad()
    def _grams(self, position: int, encoder: TextureEncoder) -> list[Tensor]:
        strip, device = self.strip(position), next(encoder.parameters()).device
        excess = np.subtract(strip.image.shape, _TEXTURE_SIZE).clip(0) // 2
        box = tuple(slice(at, at + size) for at, size in zip(excess, _TEXTURE_SIZE, strict=True))
        image, mask = (
            torch.tensor(x[box], device=device)[None, None] for x in (strip.image, strip.mask)
        )
        return encoder(from_grey(image), mask.float())


def choose_showcase(corpus: Sequence[Sample], count: int = 8) -> list[int]:
    """The positions of strips with clear bands that look least alike."""
    ranked = sorted(range(len(corpus)), key=lambda n: -_clarity(corpus[n]))
    candidates = ranked[: max(count, len(ranked) * 3 // 4)]
    looks = torch.tensor([_look(strip) for strip in corpus])
    chosen = [candidates.pop(0)]
    while candidates and len(chosen) < count:
        gaps = torch.cdist(looks[candidates], looks[chosen]).amin(1)
        chosen.append(candidates.pop(int(gaps.argmax())))
    return chosen


def _look(strip: Sample) -> tuple[float, float]:
    """The grey of its background and of its bands."""
    bands = strip.image[strip.mask] if strip.mask.any() else strip.image
    return float(np.median(strip.image)), float(np.median(bands))


def _clarity(strip: Sample) -> float:
    """How well the mask accounts for what is dark: a correlation."""
    if strip.mask.std() == 0 or strip.image.std() == 0:
        return -1.0
    return -float(np.corrcoef(strip.image.ravel(), strip.mask.ravel())[0, 1])
