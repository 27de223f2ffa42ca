"""Bilinear sampling with the second derivative that R1 needs behind an augmentation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast.ops.tensors import needs_grad


def grid_sample(input: Tensor, grid: Tensor) -> Tensor:
    """`F.grid_sample` with zeros outside and `align_corners=False`."""
    if needs_grad(input) and not needs_grad(grid):
        return _Sample.apply(input, grid)
    return F.grid_sample(input, grid, align_corners=False)


class _Sample(torch.autograd.Function):
    """On a constant grid sampling is linear, so it and its adjoint are each other's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Tensor) -> Tensor:
        ctx.save_for_backward(grid)
        ctx.shape = x.shape
        return grid_sample(x, grid)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Spread.apply(grad, *ctx.saved_tensors, ctx.shape), None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grad: Tensor, grid: Tensor, shape: torch.Size) -> Tensor:
        ctx.save_for_backward(grid)
        operands = grad, grad.new_zeros(shape), grid.to(grad.dtype)
        return torch.ops.aten.grid_sampler_2d_backward(*operands, 0, 0, False, (True, False))[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grid_sample(grad, *ctx.saved_tensors), None, None
