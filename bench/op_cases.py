"""Each op at StyleGAN2's layer sizes, beside the best way to write it in plain PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast import ops
from ganblot_fast.ops.gpu_table import LAYOUTS

FILTER = ops.setup_filter([1, 3, 3, 1])
_GAIN = math.sqrt(2)
_BINS = 256


@dataclass(frozen=True)
class Case:
    inputs: list[Tensor]  # all of them take gradients
    ours: Callable[..., Tensor]
    eager: Callable[..., Tensor]


def _features(side: int, layout: str, layer_side: int | None = None) -> Tensor:
    """As in StyleGAN2's config F. Large layers get fewer images."""
    batch = 4 if (layer_side or side) <= 64 else 1
    return torch.randn(batch, _width(side), side, side).to(memory_format=LAYOUTS[layout])


def _width(side: int) -> int:
    return min(512, 32768 // side)


def _each_channel(channels: int, gain: float) -> Tensor:
    return (gain * FILTER).repeat(channels, 1, 1, 1)


def bias_act(side: int, layout: str) -> Case:
    x = _features(side, layout)
    return Case(
        [x, torch.randn(x.shape[1])],
        lambda x, b: ops.bias_act(x, b, act="lrelu"),
        lambda x, b: F.leaky_relu(x + b[:, None, None], 0.2) * _GAIN,
    )


def upsample2d(side: int, layout: str) -> Case:
    x = _features(side // 2, layout, side)
    taps = _each_channel(x.shape[1], 4)
    return Case(
        [x],
        lambda x: ops.upsample2d(x, FILTER),
        lambda x: F.conv_transpose2d(x, taps, stride=2, padding=1, groups=len(taps)),
    )


def downsample2d(side: int, layout: str) -> Case:
    x = _features(side, layout)
    taps = _each_channel(x.shape[1], 1)
    return Case(
        [x],
        lambda x: ops.downsample2d(x, FILTER),
        lambda x: F.conv2d(x, taps, stride=2, padding=1, groups=len(taps)),
    )


def modulated_conv2d(side: int, layout: str, up: int = 1) -> Case:
    """A whole layer, with noise, bias and activation. The samples share one weight."""
    x, outputs = _features(side // up, layout, side), _width(side)
    batch, inputs = x.shape[:2]
    taps = _each_channel(outputs, 4)

    def ours(x: Tensor, weight: Tensor, styles: Tensor, noise: Tensor, bias: Tensor) -> Tensor:
        return ops.modulated_conv2d(
            x, weight, styles, noise, up, 1, 1, FILTER, True, up == 1, bias=bias, act="lrelu"
        )

    def eager(x: Tensor, weight: Tensor, styles: Tensor, noise: Tensor, bias: Tensor) -> Tensor:
        scale = (styles.square() @ weight.square().sum((2, 3)).T + 1e-8).rsqrt()
        x = x * styles[:, :, None, None]
        if up == 1:
            x = F.conv2d(x, weight, padding=1)
        else:
            x = F.conv_transpose2d(x, weight.transpose(0, 1), stride=2)
            x = F.conv2d(x, taps, padding=1, groups=outputs)
        x = torch.addcmul(bias[:, None, None], x, scale[:, :, None, None]).add_(noise)
        return F.leaky_relu_(x, 0.2) * _GAIN

    shapes = (outputs, inputs, 3, 3), (batch, inputs), (batch, 1, side, side), (outputs,)
    return Case([x, *map(torch.randn, shapes)], ours, eager)


def histogram_loss(side: int, layout: str) -> Case:
    """Eight grey images. The eager form scatters each value into its two bins."""
    x, target = (torch.rand(8, 1, side, side).pow(power) for power in (1, 2))

    def histogram(x: Tensor) -> Tensor:
        position = (x.flatten(1) * _BINS - 0.5).clamp(0, _BINS - 1)
        lower = position.detach().floor().clamp(max=_BINS - 2)
        share, index = position - lower, lower.long()
        mass = x.new_zeros(len(x), _BINS).scatter_add(1, index, 1 - share)
        return mass.scatter_add(1, index + 1, share) / position.shape[1]

    return Case(
        [x.to(memory_format=LAYOUTS[layout])],
        lambda x: ops.histogram_loss(x, target, (0, 1), _BINS),
        lambda x: (histogram(x) - histogram(target)).cumsum(1).abs().mean(),
    )


def kornia_histogram_loss(x: Tensor) -> Tensor:
    """The same loss on kornia's histogram, whose ends differ, against the flipped batch."""
    from kornia.enhance import image_histogram2d

    def histogram(x: Tensor) -> Tensor:
        return image_histogram2d(x, 0.0, 1.0, _BINS, return_pdf=True, kernel="triangular")[1]

    return (histogram(x) - histogram(x.detach().flip(0))).cumsum(-1).abs().mean()


CASES: dict[str, Callable[[int, str], Case]] = {
    "bias_act": bias_act,
    "upsample2d": upsample2d,
    "downsample2d": downsample2d,
    "modulated_conv2d": modulated_conv2d,
    "modulated_conv2d_up": lambda side, layout: modulated_conv2d(side, layout, up=2),
    "histogram_loss": histogram_loss,
}
