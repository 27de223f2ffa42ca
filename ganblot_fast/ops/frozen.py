"""Convolutions whose weights no longer change, writing into memory that is used again."""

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
from ganblot_fast.ops.modulated_conv2d import convolve_layer, project
from ganblot_fast.ops.primitives import Epilogue, Ramp, Window
from ganblot_fast.ops.upfirdn2d import pad_for_up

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

    def images(self, name: Hashable, shape: Sequence[int]) -> Tensor:
        """A channels-last fp32 tensor, which lasts until `name` is asked for again."""
        batch, channels, height, width = shape
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = _huge_pages(size)
        return self._buffers[name][:size].view(batch, height, width, channels).permute(0, 3, 1, 2)


class FrozenConv:
    """An fp32 3×3 convolution with bias and leaky ReLU. With a `blur` it also upsamples by 2."""

    def __init__(
        self, weight: Tensor, bias: Tensor, blur: Tensor | None, memory: Workspace
    ) -> None:
        if dispatch.select(weight) is cpu_backend:
            packed = cpu_backend.pack_weight(weight)
            pages = _huge_pages(weight.numel())
            self.weight = pages.as_strided(packed.shape, packed.stride()).copy_(packed)
        else:
            self.weight = weight.clone(memory_format=torch.channels_last)
        self.bias, self.memory = bias.clone(), memory
        self.window, self.blur, self.up_blur = Window(padding=(1, 1, 1, 1)), None, None
        if blur is not None:
            self.window = Window((2, 2), padding=pad_for_up((1, 1, 1, 1), blur.shape, (2, 2)))
            self.blur, self.up_blur = blur.flip(0, 1), blur.flip(0, 1) * 4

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
        if kernels is cpu_backend and kernels.can_convolve(
            x, self.weight, self.window, self.up_blur
        ):
            size = [side * self.window.up[0] for side in x.shape[2:]]
            y = projected = None
            if buffer is not None:
                y = self.memory.images(buffer, (len(x), len(self.weight), *size))
            if projection is not None:
                projected = x.new_empty(len(x), 1, *size)
            epilogue = Epilogue(scale, noise, self.bias, _RAMP, residual)
            cpu_backend.convolve_into(
                y,
                projected,
                x,
                self.weight,
                self.window,
                self.up_blur,
                styles,
                epilogue,
                projection,
            )
            return Result(_UNUSED if y is None else y, _UNUSED if projected is None else projected)
        y = convolve_layer(
            kernels,
            x,
            self.weight,
            self.window,
            self.blur,
            styles,
            scale,
            noise,
            self.bias,
            _LEAKY_RELU,
        ).contiguous(memory_format=torch.channels_last)
        if residual is not None:
            y += residual
        return Result(y, _UNUSED if projection is None else project(y, projection))
