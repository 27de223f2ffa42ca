"""The primitives on the CUDA C++ kernels, which run around torch's cuDNN convolution."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ganblot_fast.ops.layer_steps import convolve_in_steps
from ganblot_fast.ops.libraries import load_library
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.tensors import layout_of, new_result
from ganblot_fast.ops.upfirdn2d import pad_or_crop

_native = torch.ops.ganblot_cuda
_PIECE = 4096  # a histogram's row is summed in pieces of at least this many values
_MAX_PIECES = 1024


def load_failure() -> str | None:
    return load_library("CUDA")


def refusal(x: Tensor) -> str | None:
    if not x.is_cuda:
        return f"x is on {x.device}"
    if x.dtype == torch.float64:
        return "the CUDA kernels do not take float64"
    return load_failure()


def bias_act(x: Tensor, bias: Tensor | None, dim: int, ramp: Ramp) -> Tensor:
    layout = layout_of(x)
    y = new_result(x, x.shape, layout)
    # To the kernel the bias's axis is the channels, and all that lies inside it is the pixels.
    channels, pixels = (1, y.numel()) if bias is None else (len(bias), y.stride(dim))
    operands = _operands(Epilogue(bias=bias, ramp=ramp), y, layout)
    _native.bias_act(y, _dense(x, layout), channels, pixels, False, *operands)
    return y


def bias_act_gradient(y: Tensor, grad: Tensor, ramp: Ramp) -> Tensor:
    layout = layout_of(y)
    result = new_result(y, y.shape, layout)
    _native.bias_act_gradient(result, _dense(y, layout), _dense(grad.to(y.dtype), layout), ramp)
    return result


def upfirdn2d(x: Tensor, taps: Tensor, window: Window) -> Tensor:
    return _finish(x, taps, window, Epilogue(), x)


def can_convolve(x: Tensor, weight: Tensor, window: Window, blur: Tensor | None) -> bool:
    return True


def cell_moments(x: Tensor, weights: Tensor | None, cells: Cells) -> Tensor:
    rows, length = x.shape
    pieces = min(math.ceil(length / max(_PIECE, 4 * cells.number)), _MAX_PIECES)
    sums = new_result(x, (rows, cells.number, cells.powers, pieces), dtype=torch.float64)
    _native.cell_moments(sums, _dense(x), _dense_fp32(weights), cells.scale, cells.offset)
    return sums.sum(-1)


def cell_polynomial(x: Tensor, table: Tensor, cells: Cells) -> Tensor:
    y = new_result(x, x.shape)
    _native.cell_polynomial(y, _dense(x), _dense(table.double()), cells.scale, cells.offset)
    return y


def keyed_noise(keys: Tensor, quantiles: Tensor, height: int, width: int) -> Tensor:
    noise = new_result(quantiles, (len(keys), 1, height, width))
    _native.keyed_noise(noise, _dense(keys), quantiles)
    return noise


def _finish(
    x: Tensor, taps: Tensor | None, window: Window, epilogue: Epilogue, like: Tensor
) -> Tensor:
    """Filter `x` if there are taps, and apply the epilogue, in one pass."""
    layout = layout_of(like)
    size = window.output_size(x.shape, (1, 1) if taps is None else taps.shape)
    y = new_result(like, (*x.shape[:2], *size), layout)
    operands = layout == torch.channels_last, *_operands(epilogue, y, layout)
    if taps is None:
        source = _dense(pad_or_crop(x, window.padding).to(y.dtype), layout)
        _native.bias_act(y, source, y.shape[1], math.prod(size), *operands)
    else:
        geometry = *window.up, *window.down, *window.padding[::2]
        _native.upfirdn2d(y, _dense(x.to(y.dtype), layout), _dense_fp32(taps), geometry, *operands)
    return y


convolve = partial(convolve_in_steps, _finish)


def _operands(epilogue: Epilogue, y: Tensor, layout: torch.memory_format) -> tuple[Any, ...]:
    """The epilogue as the binding takes it: fp32, but for the residual, which is like `y`."""
    scale, noise, bias, ramp, residual = epilogue
    return (
        _dense_fp32(scale),
        _dense_samples(noise, torch.float32, torch.contiguous_format),
        _dense_fp32(bias),
        ramp,
        _dense_samples(residual, y.dtype, layout),
    )


def _dense(x: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    return x.contiguous(memory_format=layout)


def _dense_fp32(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.float().contiguous()


def _dense_samples(
    x: Tensor | None, dtype: torch.dtype, layout: torch.memory_format
) -> Tensor | None:
    """One sample that was expanded to a batch is passed as a batch of one."""
    return None if x is None else _dense((x if x.stride(0) else x[:1]).to(dtype), layout)
