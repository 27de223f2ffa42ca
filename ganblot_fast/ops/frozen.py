"""Ops whose weights no longer change, writing into memory that is used again."""

import math
import mmap
import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from ganblot_fast.ops import cpu_backend, dispatch
from ganblot_fast.ops.bias_act import Activation
from ganblot_fast.ops.conv_layer import convolve_layer
from ganblot_fast.ops.pointwise import project
from ganblot_fast.ops.primitives import Epilogue, Ramp, Window
from ganblot_fast.ops.upfirdn2d import correlation_taps, pad_for_down, pad_for_up, resample

_LEAKY_RELU = Activation.parse("lrelu", None, None, None)
_RAMP = Ramp(_LEAKY_RELU.alpha, _LEAKY_RELU.gain)
_UNUSED = torch.empty(0)


class Result(NamedTuple):
    features: Tensor
    projected: Tensor  # the features' dot product with the projection, [N, 1, H, W]


def _huge_pages(size: int) -> Tensor:
    """fp32 memory in huge pages where the system has them: tiles stride across many small ones."""
    pages = mmap.mmap(-1, 4 * size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.float32)


class Workspace(threading.local):
    """Each thread's named buffers. On a CPU, fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[Hashable, Tensor] = {}

    def clear(self) -> None:
        self._buffers.clear()

    def images(self, name: Hashable, shape: Sequence[int]) -> Tensor:
        """A channels-last fp32 tensor, which lasts until `name` is asked for again."""
        batch, channels, _, width = shape
        size = math.prod(shape)
        if name not in self._buffers or self._buffers[name].numel() < size:
            self._buffers[name] = _huge_pages(size)
        strides = (size // batch, 1, width * channels, channels)
        return self._buffers[name].as_strided(shape, strides)


class FrozenResampler:
    """`upsample2d` and `downsample2d` by 2 through one filter, with nothing left to check."""

    def __init__(self, f: Tensor) -> None:
        two, none = (2, 2), (0, 0, 0, 0)
        taps = correlation_taps(f, f, False, 1)
        self._up = 4 * taps, Window(up=two, padding=pad_for_up(none, f.shape, two))
        self._down = taps, Window(down=two, padding=pad_for_down(none, f.shape, two))

    def up(self, x: Tensor) -> Tensor:
        return resample(dispatch.select(x), x, *self._up)

    def down(self, x: Tensor) -> Tensor:
        return resample(dispatch.select(x), x, *self._down)


class FrozenConv:
    """A 3×3 convolution with bias and leaky ReLU. With a `blur` it also upsamples by 2.

    Images are channels-last, in the weight's dtype. Other operands are contiguous fp32.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, blur: Tensor | None, memory: Workspace
    ) -> None:
        self.bias, self.memory = bias.clone(), memory
        self.window, self.blur = Window(padding=(1, 1, 1, 1)), None
        if blur is not None:
            self.window = Window((2, 2), padding=pad_for_up((1, 1, 1, 1), blur.shape, (2, 2)))
            self.blur = correlation_taps(blur, blur, False, 1)
        self.up_blur = None if self.blur is None else self.blur * 4
        self.place = None
        if (
            weight.dtype == torch.float32
            and dispatch.select(weight) is cpu_backend
            and cpu_backend.has_kernel(weight.shape, self.window, self.up_blur)
        ):
            self.place = cpu_backend.placement(self.window, self.up_blur)
            packed = cpu_backend.pack_weight(weight)
            pages = _huge_pages(weight.numel())
            self.weight = pages.as_strided(packed.shape, packed.stride()).copy_(packed)
        else:
            self.weight = weight.clone(memory_format=torch.channels_last)

    def __call__(
        self,
        x: Tensor,
        buffer: Hashable | None,
        styles: Tensor | None = None,
        scale: Tensor | None = None,
        noise: Tensor | None = None,
        residual: Tensor | None = None,
        projection: Tensor | None = None,
    ) -> Result:
        """Features, which may lie in the workspace's `buffer`. Without one they are not kept."""
        kernels = dispatch.select(x)
        epilogue = Epilogue(scale, noise, self.bias, _RAMP, residual)
        if kernels is cpu_backend and self.place:
            batch, _, height, width = x.shape
            size = height * self.window.up[1], width * self.window.up[0]
            y = projected = None
            if buffer is not None:
                y = self.memory.images(buffer, (batch, self.weight.shape[0], *size))
            if projection is not None:
                projected = x.new_empty(batch, 1, *size)
            cpu_backend.convolve_into(
                y, projected, x, self.weight, self.place, styles, epilogue, projection
            )
            return Result(_UNUSED if y is None else y, _UNUSED if projected is None else projected)
        if kernels and kernels.can_convolve(x, self.weight, self.window, self.up_blur):
            y = kernels.convolve(x, self.weight, self.window, self.up_blur, styles, epilogue)
        else:
            operands = self.weight, self.window, self.blur, styles, scale, noise, self.bias
            y = convolve_layer(kernels, x, *operands, _LEAKY_RELU)
            if residual is not None:
                y += residual
        y = y.contiguous(memory_format=torch.channels_last)
        if projection is None:
            return Result(y, _UNUSED)
        return Result(y, project(y, projection.to(y.dtype)).float())
