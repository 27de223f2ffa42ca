"""The modules of rosinality's `op`. Results are contiguous, because that code calls `.view`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ganblot_fast import ops
from ganblot_fast.compat import conv2d_gradfix
from ganblot_fast.ops.upfirdn2d import Ints


def fused_leaky_relu(
    input: Tensor, bias: Tensor | None = None, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    return ops.bias_act(input, bias, act="lrelu", alpha=negative_slope, gain=scale).contiguous()


class FusedLeakyReLU(nn.Module):
    def __init__(
        self, channel: int, bias: bool = True, negative_slope: float = 0.2, scale: float = 2**0.5
    ) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channel)) if bias else None
        self.negative_slope, self.scale = negative_slope, scale

    def forward(self, input: Tensor) -> Tensor:
        return fused_leaky_relu(input, self.bias, self.negative_slope, self.scale)


def upfirdn2d(
    input: Tensor, kernel: Tensor, up: Ints = 1, down: Ints = 1, pad: Sequence[int] = (0, 0)
) -> Tensor:
    """Two values of `pad` are (before, after) on both axes."""
    if not isinstance(pad, Sequence) or len(pad) not in (2, 4):
        raise ValueError(f"pad must be (before, after) or (x0, x1, y0, y1), not {pad!r}")
    padding = [*pad, *pad] if len(pad) == 2 else list(pad)
    return ops.upfirdn2d(input, kernel, up, down, padding).contiguous()


MODULES: dict[str, dict[str, Any]] = {
    "fused_act": {"FusedLeakyReLU": FusedLeakyReLU, "fused_leaky_relu": fused_leaky_relu},
    "upfirdn2d": {"upfirdn2d": upfirdn2d},
    "conv2d_gradfix": conv2d_gradfix.NAMES,
}
