"""Counter-based Gaussian noise: the same bits on every device, batch and thread count."""

from functools import cache

import torch
from torch import Tensor

from ganblot_fast.ops import dispatch

MAX_SIDE = 1 << 16  # a position is one 32-bit counter, with 16 bits for each axis
_WORD = 0xFFFFFFFF


def keyed_noise(keys: Tensor, height: int, width: int) -> Tensor:
    """fp32 noise [N, 1, height, width] for int64 `keys` [N, 2], each a 32-bit word.

    A pixel depends only on its key and position, so a larger field contains a smaller one.
    """
    if keys.dtype != torch.int64 or keys.shape[1:] != (2,):
        raise ValueError(f"keys must be int64 [N, 2], not {keys.dtype} {list(keys.shape)}")
    if max(height, width) > MAX_SIDE:
        raise ValueError(f"noise is at most {MAX_SIDE} pixels a side, not {height}×{width}")
    quantiles = quantile_table(keys.device)
    kernels = dispatch.select(quantiles)
    return (reference if kernels is None else kernels.keyed_noise)(keys, quantiles, height, width)


def reference(keys: Tensor, quantiles: Tensor, height: int, width: int) -> Tensor:
    rows, columns = (torch.arange(size, device=keys.device) for size in (height, width))
    first, second = keys.T[:, :, None, None, None] & _WORD
    bits = _mix(_mix(_mix(rows[:, None] << 16 | columns) ^ first) ^ second)
    return quantiles[bits >> 16]


def _mix(word: Tensor) -> Tensor:
    """Two xorshift-multiply rounds on 32 bits, as in csrc/cpu/noise.h."""
    for _ in range(2):
        word = (word ^ word >> 16) * 0x45D9F3B & _WORD
    return word ^ word >> 16


@cache
def quantile_table(device: torch.device) -> Tensor:
    # A table, because devices round logarithms and cosines differently.
    centres = (torch.arange(1 << 16, dtype=torch.float64, device="cpu") + 0.5) / (1 << 16)
    return torch.special.ndtri(centres).float().to(device)
