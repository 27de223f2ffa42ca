"""What the synthesizer is given for a mask: each band at a strength of its own, with soft edges.

From a bare mask it would draw all bands alike, each with a rim along the mask's edge.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ganblot_fast import ops

_TAPS = np.array([1, 6, 15, 20, 15, 6, 1], np.float32) / 64
_NEIGHBOURS = ndimage.generate_binary_structure(2, 1)
_LOG_RANGE = 0.4  # Strengths lie between 0.67 and 1.5.


def band_strengths(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """fp32 [H, W]: a random strength on each band, and 0 elsewhere."""
    # Labelling is slow and most rows are empty. One empty row is enough to keep bands apart.
    rows = np.asarray(mask.any(axis=1))
    rows[1:] |= rows[:-1]
    labels, count = ndimage.label(mask[rows], _NEIGHBOURS)
    strengths = np.exp(rng.uniform(-_LOG_RANGE, _LOG_RANGE, count + 1), dtype=np.float32)
    strengths[0] = 0
    painted = np.zeros(mask.shape, np.float32)
    painted[rows] = strengths.take(labels)
    return painted


def soften(strengths: Tensor) -> Tensor:
    """[N, 1, H, W], differentiably."""
    reach = len(_TAPS) // 2
    return ops.upfirdn2d(
        F.pad(strengths, [reach] * 4, mode="replicate"), _taps_on(strengths.device)
    )


@cache
def _taps_on(device: torch.device) -> Tensor:
    return torch.tensor(np.outer(_TAPS, _TAPS), device=device)
