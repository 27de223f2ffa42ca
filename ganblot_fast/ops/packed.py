"""A modulated convolution that packs its weight once, and again only if the weight changes."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganblot_fast.ops import cpu_backend, dispatch
from ganblot_fast.ops.bias_act import Activation
from ganblot_fast.ops.checks import check_broadcast, check_images, check_tensor
from ganblot_fast.ops.conv2d_resample import plan_resampling
from ganblot_fast.ops.modulated_conv2d import convolve_layer, demodulation, modulated_conv2d
from ganblot_fast.ops.tensors import needs_grad
from ganblot_fast.ops.upfirdn2d import Ints


class _Pack(NamedTuple):
    checksum: Tensor
    flip_weight: bool
    weight: Tensor
    energy: Tensor


class PackedConv:
    """`modulated_conv2d` for one layer. It packs for fp32 inference on the CPU kernels."""

    _pack: _Pack | None = None

    def __call__(self, x: Tensor, weight: Tensor, styles: Tensor, **options: Any) -> Tensor:
        packs = (
            dispatch.select(x) is cpu_backend
            and x.dtype == weight.dtype == styles.dtype == torch.float32
            and weight.shape[2:] == (3, 3)
            and not torch.is_autocast_enabled("cpu")
            and not needs_grad(x, weight, styles, options.get("noise"), options.get("bias"))
        )
        return (self._convolve if packs else modulated_conv2d)(x, weight, styles, **options)

    def _convolve(
        self,
        x: Tensor,
        weight: Tensor,
        styles: Tensor,
        noise: Tensor | None = None,
        up: int = 1,
        down: int = 1,
        padding: Ints = 0,
        resample_filter: Tensor | None = None,
        demodulate: bool = True,
        flip_weight: bool = True,
        bias: Tensor | None = None,
        act: str = "linear",
        alpha: float | None = None,
        gain: float | None = None,
        clamp: float | None = None,
    ) -> Tensor:
        check_images("x", x)
        check_tensor("weight", weight, ("O", x.shape[1], 3, 3), x)
        check_tensor("styles", styles, x.shape[:2], x)
        window, blur, size = plan_resampling(x, weight, resample_filter, up, down, padding, False)
        if bias is not None:
            check_tensor("bias", bias, weight.shape[:1], x)
        if noise is not None:
            check_broadcast("noise", noise, (x.shape[0], 1, *size), x)
            noise = noise.expand(x.shape[0], 1, *size)
        pack = self._current(weight.detach(), flip_weight)
        scale = demodulation(styles, pack.energy) if demodulate else None
        operands = pack.weight, window, blur, styles, scale, noise, bias
        return convolve_layer(cpu_backend, x, *operands, Activation.parse(act, alpha, gain, clamp))

    def _current(self, weight: Tensor, flip_weight: bool) -> _Pack:
        # A write through `.data` or numpy leaves no trace but the values, so read them all.
        filters = weight.flatten(1)
        checksum, pack = filters @ _coefficients(filters.shape[1]), self._pack
        if not (pack and pack.flip_weight == flip_weight and torch.equal(pack.checksum, checksum)):
            packed = cpu_backend.pack_weight(weight, flip=not flip_weight)
            pack = self._pack = _Pack(checksum, flip_weight, packed, weight.square().sum((2, 3)))
        return pack


@cache
def _coefficients(count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(count, generator=generator, dtype=torch.float32, device="cpu")
