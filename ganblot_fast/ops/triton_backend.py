"""The primitives on the Triton kernels: settles layouts, allocates, and launches."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganblot_fast.kernels.bias_act import bias_act, bias_act_gradient
from ganblot_fast.kernels.histogram import cell_moments, cell_polynomial
from ganblot_fast.kernels.modulated_conv2d import modulated_conv2d
from ganblot_fast.kernels.noise import keyed_noise
from ganblot_fast.kernels.upfirdn2d import upfirdn2d
from ganblot_fast.ops.layer_steps import convolve_in_steps, split_window
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.tensors import layout_of, may_use_tf32, new_result
from ganblot_fast.ops.triton_tiles import Tiles

_INTERPRETED = triton.knobs.runtime.interpret
# The interpreter keeps the running program in globals.
_launch_lock = threading.Lock() if _INTERPRETED else nullcontext()

_INT32_REACH = 1 << 30  # leaves room for the lanes that overhang the last block
_MAX_TABLE_COPIES = 32


class _Phase(NamedTuple):
    """Along one axis, the outputs that share their taps, as a convolution without upsampling."""

    outputs: slice
    taps: slice
    padding: int


@dataclass(frozen=True)
class TritonBackend:
    tiles: Tiles
    cudnn: bool = False  # whether to leave the convolution's products to torch

    def refusal(self, x: Tensor) -> str | None:
        if not (x.is_cuda or (x.is_cpu and _INTERPRETED)):
            return f"x is on {x.device}; Triton needs CUDA, or TRITON_INTERPRET=1 on a CPU"
        if x.dtype == torch.float64:
            return "the Triton kernels do not take float64"
        return None

    def bias_act(self, x: Tensor, bias: Tensor | None, dim: int, ramp: Ramp) -> Tensor:
        layout = layout_of(x)
        y = new_result(x, x.shape, layout)
        run, channels = (1, 1) if bias is None else (y.stride(dim), len(bias))
        arguments = y, _dense(x, layout), _dense(bias), y.numel(), run, channels, _scalars(ramp)
        self._launch_blocks(bias_act, y, arguments)
        return y

    def bias_act_gradient(self, y: Tensor, grad: Tensor, ramp: Ramp) -> Tensor:
        layout = layout_of(y)
        result = new_result(y, y.shape, layout)
        arguments = result, _dense(y, layout), _dense(grad, layout), y.numel(), _scalars(ramp)
        self._launch_blocks(bias_act_gradient, result, arguments)
        return result

    def upfirdn2d(self, x: Tensor, taps: Tensor, window: Window) -> Tensor:
        return self._filter(x, taps, window, Epilogue(), x)

    def can_convolve(self, x: Tensor, weight: Tensor, window: Window, blur: Tensor | None) -> bool:
        return True

    def convolve(
        self,
        x: Tensor,
        weight: Tensor,
        window: Window,
        blur: Tensor | None,
        styles: Tensor | None,
        epilogue: Epilogue,
    ) -> Tensor:
        if self.cudnn:
            return convolve_in_steps(self._filter, x, weight, window, blur, styles, epilogue)
        if blur is None:
            return self._multiply(x, weight, window, styles, epilogue)
        whole, rest = split_window(window, weight)
        y = self._multiply(x, weight, whole, styles, Epilogue())
        return self._filter(y, blur, rest, epilogue, x)

    def cell_moments(self, x: Tensor, weights: Tensor | None, cells: Cells) -> Tensor:
        rows, length = x.shape
        copies = max(1, min(_MAX_TABLE_COPIES, length // cells.number))
        tables = x.new_zeros(rows, copies, cells.number, cells.powers, dtype=torch.float64)
        totals = None if weights is None else weights.abs().sum(1, dtype=torch.float64)
        arguments = (
            *(tables, _dense(x), _dense(weights), totals, x.numel(), length),
            *(cells.scale, cells.offset, cells.number, copies, cells.powers),
        )
        # Unfused, a value on a boundary falls in the cell where the reference puts it.
        self._launch_blocks(cell_moments, x, arguments, enable_fp_fusion=False)
        return tables.sum(1)

    def cell_polynomial(self, x: Tensor, table: Tensor, cells: Cells) -> Tensor:
        y = new_result(x, x.shape)
        arguments = y, _dense(x), _dense(table.double()), x.numel(), x.shape[1], *cells
        self._launch_blocks(cell_polynomial, y, arguments, enable_fp_fusion=False)
        return y

    def keyed_noise(self, keys: Tensor, quantiles: Tensor, height: int, width: int) -> Tensor:
        noise = new_result(quantiles, (len(keys), 1, height, width))
        arguments = noise, _dense(keys), quantiles, noise.numel(), height, width
        self._launch_blocks(keyed_noise, noise, arguments)
        return noise

    def _filter(
        self, x: Tensor, taps: Tensor | None, window: Window, epilogue: Epilogue, like: Tensor
    ) -> Tensor:
        taps_y, taps_x = (1, 1) if taps is None else taps.shape
        height, width = window.output_size(x.shape, (taps_y, taps_x))
        y = new_result(like, (*x.shape[:2], height, width), layout_of(like))
        (left, phase_x), (top, phase_y) = map(divmod, window.padding[::2], window.up)
        # A step that is never taken may be too wide for an index.
        down = window.down[0] if width > 1 else 1, window.down[1] if height > 1 else 1
        rows, bands, channels = self.tiles.filter_tile(y, window.up[1], down[1], taps_y)
        arguments = (
            *(_view(y), _view(x), _dense_fp32(taps), _packed(epilogue, ...)),
            *(tuple(y.shape), tuple(x.shape[2:]), left, top, phase_x, phase_y, taps_x, taps_y),
            *(*window.up, *down, rows, bands, channels),
        )
        lanes, blocks = len(y) * _ceil(height, rows) * width, _ceil(y.shape[1], channels)
        programs = _ceil(lanes, bands) * blocks if channels > 1 else _ceil(lanes * blocks, bands)
        _launch(upfirdn2d, y, programs, arguments, num_warps=self.tiles.warps)
        return y

    def _multiply(
        self, x: Tensor, weight: Tensor, window: Window, styles: Tensor | None, epilogue: Epilogue
    ) -> Tensor:
        height, width = window.output_size(x.shape, weight.shape)
        layout = layout_of(x)
        y = new_result(x, (len(x), len(weight), height, width), layout)
        # The interpreter multiplies the bit patterns of bf16 operands.
        operand = torch.float32 if _INTERPRETED and x.dtype == torch.bfloat16 else x.dtype
        # With channels innermost, the terms of each sum lie together and load as vectors.
        x, weight = _dense(x, torch.channels_last), _dense(weight.to(operand), torch.channels_last)
        styles, precision = _dense_fp32(styles), "tf32" if may_use_tf32(x) else "ieee"
        (up_x, up_y), (left, _, top, _) = window.up, window.padding

        for rows, columns in product(_phases(height, up_y, top), _phases(width, up_x, left)):
            pixels = ..., rows.outputs, columns.outputs
            part, taps = y[pixels], weight[..., rows.taps, columns.taps]
            area = math.prod(part.shape[2:])
            tile = self.tiles.product_tile(area, taps, layout)
            arguments = (
                *(_view(part), _view(x), _view(taps), styles, _packed(epilogue, pixels)),
                *(tuple(part.shape[1:]), tuple(x.shape[2:]), columns.padding, rows.padding),
                *(x.shape[1], taps.shape[3], taps.shape[2], *window.down, precision),
                *(tile.pixels, tile.filters, tile.terms),
            )
            programs = len(y) * _ceil(area, tile.pixels) * _ceil(len(taps), tile.filters)
            options = {"num_warps": tile.warps, "num_stages": tile.stages}
            _launch(modulated_conv2d, y, programs, arguments, **options)
        return y

    def _launch_blocks(
        self, kernel: Any, over: Tensor, arguments: Sequence[Any], **options: Any
    ) -> None:
        """Launch a kernel that takes one lane for each element of `over`."""
        options |= {"BLOCK": self.tiles.block, "num_warps": self.tiles.warps}
        _launch(kernel, over, _ceil(over.numel(), self.tiles.block), arguments, **options)


def _launch(
    kernel: Any, beside: Tensor, programs: int, arguments: Sequence[Any], **options: Any
) -> None:
    if programs == 0:
        return
    index = tl.int32 if _reach(arguments) < _INT32_REACH else tl.int64
    with _launch_lock, torch.cuda.device_of(beside):
        # One grid axis: the other two stop at 65,535.
        # Given no limit on registers, ptxas may aim lower than it has to, and spill.
        kernel[(programs,)](*arguments, INDEX=index, maxnreg=255, **options)


def _reach(argument: Any) -> int:
    """The most elements that lie between a tensor's first and its last."""
    if isinstance(argument, tuple):
        return max(_reach(part) for part in argument)
    if not isinstance(argument, Tensor):
        return 0
    axes = zip(argument.shape, argument.stride(), strict=True)
    return sum((size - 1) * stride for size, stride in axes)


def _phases(size: int, up: int, padding: int) -> Iterator[_Phase]:
    for first in range(min(up, size)):
        shift, tap = divmod(padding - first, up)
        yield _Phase(slice(first, None, up), slice(tap, None, up), shift)


def _packed(epilogue: Epilogue, pixels: Any) -> tuple[Any, ...]:
    """The epilogue of these `pixels` of the output, as kernels/epilogue.py takes it."""
    scale, noise, bias, ramp, residual = epilogue
    return (
        _dense_fp32(scale),
        None if noise is None else _view(noise[pixels]),
        _dense_fp32(bias),
        None if ramp == Ramp() else _scalars(ramp),
        None if residual is None else _view(residual[pixels]),
    )


def _scalars(ramp: Ramp) -> tuple[float, float, float | None]:
    limit = None if ramp.limit == math.inf else float(ramp.limit)
    return float(ramp.slope), float(ramp.gain), limit


def _view(x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    x = x.resolve_neg()  # `z.conj().imag` is negated only by a flag, which a kernel cannot see
    return x, x.stride()


def _ceil(count: int, each: int) -> int:
    return -(-count // each)


def _dense(x: Any, layout: torch.memory_format = torch.contiguous_format) -> Any:
    return None if x is None else x.resolve_neg().contiguous(memory_format=layout)


def _dense_fp32(x: Tensor | None) -> Tensor | None:
    return None if x is None else _dense(x.float())
