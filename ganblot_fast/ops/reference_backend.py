"""The primitives in plain PyTorch. They replace a faulty kernel and, in fp64, find it out."""

from functools import partial

import torch
from torch import Tensor

from ganblot_fast.ops.bias_act import Activation
from ganblot_fast.ops.bias_act import reference as activate
from ganblot_fast.ops.histogram import locate
from ganblot_fast.ops.histogram import reference as cell_moments  # noqa: F401
from ganblot_fast.ops.layer_steps import convolve_in_steps
from ganblot_fast.ops.noise import reference as keyed_noise  # noqa: F401
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.tensors import layout_of, wide_dtype
from ganblot_fast.ops.upfirdn2d import pad_or_crop
from ganblot_fast.ops.upfirdn2d import reference as upfirdn2d


def refusal(x: Tensor) -> str | None:
    return None


def bias_act(x: Tensor, bias: Tensor | None, dim: int, ramp: Ramp) -> Tensor:
    return activate(x, bias, dim, Activation("lrelu" if ramp.slope else "relu", *ramp))


def bias_act_gradient(y: Tensor, grad: Tensor, ramp: Ramp) -> Tensor:
    grad = grad.to(wide_dtype(y)) * ramp.gain
    grad = grad.where(y > 0, grad * ramp.slope if ramp.slope else 0)
    if ramp.limit < torch.inf:
        grad = grad.where(y.abs() < y.new_full((), ramp.limit, dtype=grad.dtype).to(y.dtype), 0)
    return _like(grad, y)


def can_convolve(x: Tensor, weight: Tensor, window: Window, blur: Tensor | None) -> bool:
    return True


def _finish(
    source: Tensor, taps: Tensor | None, window: Window, epilogue: Epilogue, like: Tensor
) -> Tensor:
    scale, noise, bias, ramp, residual = epilogue
    y = source.to(wide_dtype(source))
    y = pad_or_crop(y, window.padding) if taps is None else upfirdn2d(y, taps, window)
    if scale is not None:
        y = y * scale[:, :, None, None]
    if noise is not None:
        y = y + noise
    if bias is not None or ramp != Ramp():
        y = bias_act(y, bias, 1, ramp)
    return _like(y if residual is None else y + residual, like)


convolve = partial(convolve_in_steps, _finish)


def cell_polynomial(x: Tensor, table: Tensor, cells: Cells) -> Tensor:
    cell, fraction = locate(x, cells)
    total = torch.zeros_like(fraction)
    for power in reversed(range(cells.powers)):
        total = total * fraction + table[..., power].gather(1, cell)
    return _like(total, x)


def _like(y: Tensor, like: Tensor) -> Tensor:
    return y.to(like.dtype).contiguous(memory_format=layout_of(like))
