"""The primitives on the Triton kernels: settles layouts and tiles, allocates, and launches."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganblot_fast.kernels import bias_act as bias_act_kernels
from ganblot_fast.kernels import histogram as histogram_kernels
from ganblot_fast.kernels import modulated_conv2d as convolution_kernels
from ganblot_fast.kernels import upfirdn2d as upfirdn2d_kernels
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.tensors import layout_of, new_result

_INTERPRETED = triton.knobs.runtime.interpret
# The interpreter keeps the running program in globals.
_launch_lock = threading.Lock() if _INTERPRETED else nullcontext()

_BLOCK = 1024  # elements to a program, outside the convolution
_INT32_REACH = 1 << 30  # leaves room for the lanes that overhang the last block
_MAX_TABLE_COPIES = 32


class _View(NamedTuple):
    """A tensor that a kernel addresses through its strides."""

    tensor: Tensor
    strides: tuple[int, ...]


class _Phase(NamedTuple):
    """Along one axis, the outputs that share their taps, as a convolution without upsampling."""

    outputs: slice
    taps: slice
    padding: int


class _Tiling(NamedTuple):
    pixels: int
    filters: int
    terms: int
    warps: int


def refusal(x: Tensor) -> str | None:
    if not (x.is_cuda or (x.is_cpu and _INTERPRETED)):
        return f"x is on {x.device}; the Triton kernels need CUDA, or TRITON_INTERPRET=1 on a CPU"
    if x.dtype == torch.float64:
        return "the Triton kernels do not take float64"
    return None


def bias_act(x: Tensor, bias: Tensor | None, dim: int, ramp: Ramp) -> Tensor:
    layout = layout_of(x)
    y = new_result(x, x.shape, layout)
    run, channels = (1, 1) if bias is None else (y.stride(dim), len(bias))
    arguments = y, _dense(x, layout), _dense(bias), y.numel(), run, channels, _scalars(ramp)
    _launch_blocks(bias_act_kernels.bias_act, y, arguments)
    return y


def bias_act_gradient(y: Tensor, grad: Tensor, ramp: Ramp) -> Tensor:
    layout = layout_of(y)
    result = new_result(y, y.shape, layout)
    arguments = result, _dense(y, layout), _dense(grad, layout), y.numel(), _scalars(ramp)
    _launch_blocks(bias_act_kernels.bias_act_gradient, result, arguments)
    return result


def upfirdn2d(x: Tensor, taps: Tensor, window: Window) -> Tensor:
    layout, channels = layout_of(x), x.shape[1]
    size = window.output_size(x.shape, taps.shape)
    y = new_result(x, (len(x), channels, *size), layout)
    stored = (1, *size, channels) if layout == torch.channels_last else (channels, *size, 1)
    arguments = (
        *(y, x, _dense_fp32(taps), y.numel(), stored, tuple(x.shape[2:]), x.stride()),
        *(*window.padding[::2], *taps.shape[::-1], *window.up, *window.down),
    )
    _launch_blocks(upfirdn2d_kernels.upfirdn2d, y, arguments)
    return y


def can_convolve(x: Tensor, weight: Tensor, window: Window, blur: Tensor | None) -> bool:
    return blur is None


def convolve(
    x: Tensor,
    weight: Tensor,
    window: Window,
    blur: Tensor | None,
    styles: Tensor | None,
    epilogue: Epilogue,
) -> Tensor:
    if not can_convolve(x, weight, window, blur):
        raise ValueError("the Triton convolution takes no blur")
    height, width = window.output_size(x.shape, weight.shape)
    layout = layout_of(x)
    y = new_result(x, (len(x), len(weight), height, width), layout)
    # The interpreter multiplies the bit patterns of bf16 operands.
    operand = torch.float32 if _INTERPRETED and x.dtype == torch.bfloat16 else x.dtype
    # With channels innermost, the terms of each sum lie together and load as vectors.
    x, weight = _dense(x, torch.channels_last), _dense(weight.to(operand), torch.channels_last)
    styles, scale, bias = map(_dense_fp32, (styles, epilogue.scale, epilogue.bias))
    ramp, precision = _scalars(epilogue.ramp), _dot_precision(operand)
    (up_x, up_y), (left, _, top, _) = window.up, window.padding

    for rows, columns in product(_phases(height, up_y, top), _phases(width, up_x, left)):
        pixels = ..., rows.outputs, columns.outputs
        part, taps = y[pixels], weight[..., rows.taps, columns.taps]
        noise, residual = (
            None if tensor is None else _view(tensor[pixels])
            for tensor in (epilogue.noise, epilogue.residual)
        )
        area = math.prod(part.shape[2:])
        tiling = _tiling(area, taps, layout)
        arguments = (
            *(_view(part), _view(x), _view(taps), styles, scale, noise, bias, residual, ramp),
            *(tuple(part.shape[1:]), tuple(x.shape[2:]), columns.padding, rows.padding),
            *(x.shape[1], taps.shape[3], taps.shape[2], *window.down, precision),
            *(tiling.pixels, tiling.filters, tiling.terms),
        )
        tiles = triton.cdiv(area, tiling.pixels) * triton.cdiv(len(taps), tiling.filters)
        kernel = convolution_kernels.modulated_conv2d
        # Given no limit, ptxas may aim lower than it has to, and spill.
        _launch(kernel, y, len(y) * tiles, arguments, num_warps=tiling.warps, maxnreg=255)
    return y


def cell_moments(x: Tensor, weights: Tensor | None, cells: Cells) -> Tensor:
    rows, length = x.shape
    copies = max(1, min(_MAX_TABLE_COPIES, length // cells.number))
    tables = new_result(x, (rows, copies, cells.number, cells.powers), dtype=torch.float64).zero_()
    totals = None if weights is None else weights.abs().sum(1, dtype=torch.float64)
    arguments = (
        *(tables, _dense(x), _dense(weights), totals, x.numel(), length),
        *(cells.scale, cells.offset, cells.number, copies, cells.powers),
    )
    # Unfused, a value on a boundary falls in the cell where the reference puts it.
    _launch_blocks(histogram_kernels.cell_moments, x, arguments, enable_fp_fusion=False)
    return tables.sum(1)


def cell_polynomial(x: Tensor, table: Tensor, cells: Cells) -> Tensor:
    y = new_result(x, x.shape)
    arguments = y, _dense(x), _dense(table.double()), x.numel(), x.shape[1], *cells
    _launch_blocks(histogram_kernels.cell_polynomial, y, arguments, enable_fp_fusion=False)
    return y


def _phases(size: int, up: int, padding: int) -> Iterator[_Phase]:
    for first in range(min(up, size)):
        shift, tap = divmod(padding - first, up)
        yield _Phase(slice(first, None, up), slice(tap, None, up), shift)


def _tiling(pixels: int, weight: Tensor, layout: torch.memory_format) -> _Tiling:
    """Tiles that keep within the registers. `wgmma` needs 64 rows, and `tl.dot` 16 terms."""
    filters, channels = weight.shape[:2]
    # An element that cannot move in a vector needs its own address, so a thread holds fewer.
    vector_loads = channels % 16 == 0
    vector_stores = filters % 16 == 0 and layout == torch.channels_last
    roomy = vector_loads and vector_stores and weight.itemsize == 2
    side = 128 if roomy else 64
    depth = 128 // weight.itemsize if vector_loads else 16
    pixels, filters = _fit(pixels, 64, side), _fit(filters, 16, side)
    warps = pixels // 16 if roomy or filters < 64 else 8
    return _Tiling(pixels, filters, _fit(math.prod(weight.shape[1:]), 16, depth), warps)


def _fit(size: int, smallest: int, largest: int) -> int:
    return min(triton.next_power_of_2(max(size, smallest)), largest)


def _dot_precision(dtype: torch.dtype) -> str:
    # Unlike `cudnn.allow_tf32`, this can be read whichever of torch's two ways set it.
    allowed = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return "tf32" if allowed and dtype == torch.float32 else "ieee"


def _launch_blocks(kernel: Any, over: Tensor, arguments: Sequence[Any], **options: Any) -> None:
    """Launch a kernel that takes one lane for each element of `over`."""
    _launch(kernel, over, triton.cdiv(over.numel(), _BLOCK), arguments, BLOCK=_BLOCK, **options)


def _launch(
    kernel: Any, beside: Tensor, programs: int, arguments: Sequence[Any], **options: Any
) -> None:
    if programs == 0:
        return
    index = tl.int32 if max(map(_reach, arguments)) < _INT32_REACH else tl.int64
    # One grid axis: the other two stop at 65,535.
    with _launch_lock, torch.cuda.device_of(beside):
        kernel[(programs,)](*arguments, INDEX=index, **options)


def _reach(argument: Any) -> int:
    """How many elements lie between a tensor's first and its last."""
    if isinstance(argument, _View):
        argument = argument.tensor
    if not isinstance(argument, Tensor):
        return 0
    axes = zip(argument.shape, argument.stride(), strict=True)
    return sum((size - 1) * stride for size, stride in axes)


def _scalars(ramp: Ramp) -> tuple[float, float, float | None]:
    return (
        float(ramp.slope),
        float(ramp.gain),
        None if ramp.limit == math.inf else float(ramp.limit),
    )


def _view(x: Tensor) -> _View:
    return _View(x, x.stride())


def _dense(x: Any, layout: torch.memory_format = torch.contiguous_format) -> Any:
    return None if x is None else x.contiguous(memory_format=layout)


def _dense_fp32(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.float().contiguous()
