"""What a backend supplies. Autograd is written once, in the ops, over these primitives.

Primitives get checked arguments with any strides, record no gradient, and return new tensors with
the dtype and `layout_of` of their first argument. A batch may be empty. Other tensors may have
another float dtype than the first.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor


class Ramp(NamedTuple):
    """The piecewise-linear activation `clamp(gain * leaky_relu(x, slope), -limit, limit)`.

    Unless the slope is 1, `slope >= 0` and `gain > 0`, so the output's sign tells the branch.
    """

    slope: float = 1.0
    gain: float = 1.0
    limit: float = math.inf


class Window(NamedTuple):
    """Put `up - 1` zeros after each sample, pad or crop, correlate, keep every `down`-th sample."""

    up: tuple[int, int] = (1, 1)  # x, y
    down: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # left, right, top, bottom

    def output_size(self, image: Sequence[int], *kernels: Sequence[int]) -> tuple[int, int]:
        """Height and width after each of `kernels` in turn. All shapes end in (height, width)."""
        x0, x1, y0, y1 = self.padding
        height, width = image[-2] * self.up[1] + y0 + y1, image[-1] * self.up[0] + x0 + x1
        for kernel in kernels:
            height, width = height - kernel[-2] + 1, width - kernel[-1] + 1
        return (height - 1) // self.down[1] + 1, (width - 1) // self.down[0] + 1

    def adjoint(self, image: Sequence[int], kernel: Sequence[int]) -> "Window":
        """The window that, with the flipped kernel, maps output gradients to input gradients."""
        height, width = self.output_size(image, kernel)
        x0, _, y0, _ = self.padding
        x1 = (image[-1] - 1) * self.up[0] - width * self.down[0] + x0 + 1
        y1 = (image[-2] - 1) * self.up[1] - height * self.down[1] + y0 + 1
        return Window(self.down, self.up, (kernel[-1] - 1 - x0, x1, kernel[-2] - 1 - y0, y1))

    def padding_after_transposed(self, kernel: Sequence[int]) -> tuple[int, int, int, int]:
        """The padding still due once a transposed convolution has upsampled and used `kernel`."""
        x0, x1, y0, y1 = self.padding
        height, width = kernel[-2:]
        return x0 - width + 1, x1 - width + self.up[0], y0 - height + 1, y1 - height + self.up[1]


class Epilogue(NamedTuple):
    """What follows a convolution: `ramp(y * scale + noise + bias) + residual`."""

    scale: Tensor | None = None  # [N, O]
    noise: Tensor | None = None  # [N, 1, H, W], maybe expanded
    bias: Tensor | None = None  # [O]
    ramp: Ramp = Ramp()
    residual: Tensor | None = None  # [N, O, H, W], maybe expanded


class Cells(NamedTuple):
    """Unit cells along `p = clamp(x * scale + offset, 0, number - 1)`.

    A value lies in cell `floor(p)` at the fraction `p - floor(p)`. NaN lies in cell 0 at NaN.
    """

    scale: float
    offset: float
    number: int
    powers: int  # 2 or 3: fraction**0 up to fraction**(powers - 1) are used


class Backend(Protocol):
    def refusal(self, x: Tensor) -> str | None:
        """Why this backend cannot compute on `x`, or None if it can."""

    def bias_act(self, x: Tensor, bias: Tensor | None, dim: int, ramp: Ramp) -> Tensor:
        """`ramp(x + bias)`, with the bias along `dim >= 0`."""

    def bias_act_gradient(self, y: Tensor, grad: Tensor, ramp: Ramp) -> Tensor:
        """`grad` times the ramp's slope where its output was `y`: 0 at the limit."""

    def upfirdn2d(self, x: Tensor, taps: Tensor, window: Window) -> Tensor:
        """Correlate each channel with the 2-D `taps`."""

    def can_convolve(self, x: Tensor, weight: Tensor, window: Window, blur: Tensor | None) -> bool:
        """Whether `convolve` takes this case. If not, the op uses smaller steps or torch's own."""

    def convolve(
        self,
        x: Tensor,
        weight: Tensor,
        window: Window,
        blur: Tensor | None,
        styles: Tensor | None,
        epilogue: Epilogue,
    ) -> Tensor:
        """Correlate `x * styles` with `weight` [O, I, kh, kw], then with the 2-D `blur`.

        A window never has both `up` and `down`. A blur comes only with `up`.
        """

    def cell_moments(self, x: Tensor, weights: Tensor | None, cells: Cells) -> Tensor:
        """For `x` [R, L], each cell's sums of `weight * fraction**k`: fp64 [R, number, powers]."""

    def cell_polynomial(self, x: Tensor, table: Tensor, cells: Cells) -> Tensor:
        """For `x` [R, L], the sum over k of `table[row, cell, k] * fraction**k`: [R, L]."""

    def keyed_noise(self, keys: Tensor, quantiles: Tensor, height: int, width: int) -> Tensor:
        """fp32 [N, 1, height, width], each pixel one of the `quantiles`, as noise.py picks it."""
