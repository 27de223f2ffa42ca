"""Random arguments for each primitive, for checking and timing backends."""

from typing import Any

import torch
from torch import Tensor

from ganblot_fast.ops import noise
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.upfirdn2d import pad_for_down, pad_for_up

Shape = tuple[int, int, int, int]
Arguments = tuple[Any, ...]

_RAMP = Ramp(0.2, 1.5, 4.0)
_TAPS = (4, 4)


class Samples:
    """Each method is named after its primitive. Torch's own generator is left alone."""

    def __init__(
        self, device: torch.device, dtype: torch.dtype, layout: torch.memory_format
    ) -> None:
        self.device, self.dtype, self.layout = device, dtype, layout
        self._generator = torch.Generator("cpu" if device.type == "meta" else device).manual_seed(0)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(
            shape, generator=self._generator, dtype=torch.float32, device=self.device
        )

    def images(self, shape: Shape) -> Tensor:
        return self.randn(*shape).to(self.dtype).contiguous(memory_format=self.layout)

    def bias_act(self, shape: Shape) -> Arguments:
        return self.images(shape), self.randn(shape[1]), 1, _RAMP

    def bias_act_gradient(self, shape: Shape) -> Arguments:
        return (3 * self.images(shape)).clamp(-4, 4), self.images(shape), _RAMP

    def upfirdn2d(self, shape: Shape, up: int = 1, down: int = 1) -> Arguments:
        pad, factor = (pad_for_down, down) if down > 1 else (pad_for_up, up)
        window = Window((up, up), (down, down), pad((0, 0, 0, 0), _TAPS, (factor, factor)))
        return self.images(shape), self.randn(*_TAPS) / 4, window

    def convolve(self, shape: Shape, filters: int, up: int = 1) -> Arguments:
        """A 3×3 layer with every part of the epilogue, and with a blur if it upsamples."""
        batch, channels, height, width = shape
        size = up * height, up * width
        window, blur = Window(padding=(1, 1, 1, 1)), None
        if up > 1:
            window = Window((up, up), padding=pad_for_up(window.padding, _TAPS, (up, up)))
            blur = self.randn(*_TAPS) / 2
        weight = self.images((filters, channels, 3, 3)) / (9 * channels) ** 0.5
        residual = self.images((1, filters, *size)).expand(batch, -1, -1, -1)
        scale, bias = self.randn(batch, filters), self.randn(filters)
        epilogue = Epilogue(scale, self.randn(batch, 1, *size), bias, _RAMP, residual)
        return self.images(shape), weight, window, blur, self.randn(batch, channels), epilogue

    def cell_moments(self, shape: Shape, powers: int = 2, weighted: bool = False) -> Arguments:
        # On this grid every precision puts a value in the same cell.
        x = (self.images(shape).reshape(shape[0] * shape[1], -1) * 512).round() / 1024
        weights = self.randn(*x.shape).abs() if weighted else None
        return x, weights, Cells(128.0, 128.5, 255 + powers, powers)

    def cell_polynomial(self, shape: Shape, powers: int = 2) -> Arguments:
        x, _, cells = self.cell_moments(shape, powers)
        return x, self.randn(len(x), cells.number, powers).double(), cells

    def keyed_noise(self, shape: Shape) -> Arguments:
        keys = (self.randn(shape[0], 2).double() * 2**40).long() % 2**32
        return keys, noise.quantile_table(self.device), *shape[2:]
