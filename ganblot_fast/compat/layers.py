"""Each convention's modulated layers, as one call of a fused convolution.

A forward here takes `conv`, which has the signature of `ops.modulated_conv2d`, then the layer and
its arguments. It returns None for a call that the layer's own code must serve.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ganblot_fast.ops.checks import check_choice
from ganblot_fast.ops.conv_layer import DEMODULATION_EPSILON

Conv = Callable[..., Tensor]
Forward = Callable[..., Tensor | None]

NOISE_MODES = ("random", "const", "none")
STYLE_MAPS = ("affine", "modulation")  # called as they are, whatever they do
ATTRIBUTES = {
    *STYLE_MAPS,
    *("weight", "weight_gain", "scale", "demodulate", "eps", "fused", "conv", "modulated_conv"),
    *("in_channel", "in_channels", "out_channel", "out_channels", "kernel_size", "resolution"),
    *("up", "upsample", "downsample", "sample_mode", "padding"),
    *("resample_filter", "blur", "smooth", "kernel", "pad"),
    *("noise", "use_noise", "noise_const", "noise_strength"),
    *("bias", "activate", "activation", "act_gain", "negative_slope", "conv_clamp"),
}


def forward_for(module: nn.Module) -> Forward | None:
    """The fused forward that the module's attributes suggest. It still has to be checked."""
    if _has_filters(module, "affine"):
        return _to_rgb if hasattr(module, "weight_gain") else _synthesis_layer
    if _has_filters(module, "modulation"):
        return _modulated_conv
    if hasattr(module, "activate") and _has_filters(convolution_of(module), "modulation"):
        return _styled_conv
    return None


def convolution_of(layer: Any) -> Any:
    """The module that holds the layer's filters."""
    return getattr(layer, "modulated_conv", getattr(layer, "conv", layer))


def parts(module: nn.Module) -> Iterator[nn.Module]:
    """The modules inside, without those that only compute styles."""
    for name, child in module.named_children():
        if name not in STYLE_MAPS:
            yield child
            yield from parts(child)


def members(module: nn.Module) -> list[str]:
    """The names of its attributes, without the methods."""
    return [*vars(module), *module._parameters, *module._buffers, *module._modules]


def _has_filters(module: Any, style_map: str) -> bool:
    weight = getattr(module, "weight", None) if hasattr(module, style_map) else None
    return isinstance(weight, Tensor) and weight.ndim >= 4


def _synthesis_layer(
    conv: Conv,
    layer: Any,
    x: Tensor,
    w: Tensor,
    noise_mode: str = "random",
    fused_modconv: bool = True,
    gain: float = 1,
) -> Tensor:
    check_choice("noise_mode", noise_mode, NOISE_MODES)
    styles, noise = layer.affine(w), None
    if layer.use_noise and noise_mode != "none":
        shape = x.shape[0], 1, layer.resolution, layer.resolution
        field = layer.noise_const if noise_mode == "const" else torch.randn(shape, device=x.device)
        noise = field * layer.noise_strength
    return conv(
        x,
        layer.weight,
        styles,
        noise=noise,
        up=layer.up,
        padding=layer.padding,
        resample_filter=layer.resample_filter,
        flip_weight=layer.up == 1,
        bias=layer.bias,
        act=layer.activation,
        gain=layer.act_gain * gain,
        clamp=None if layer.conv_clamp is None else layer.conv_clamp * gain,
    )


def _to_rgb(conv: Conv, layer: Any, x: Tensor, w: Tensor, fused_modconv: bool = True) -> Tensor:
    styles = layer.affine(w) * layer.weight_gain
    return conv(x, layer.weight, styles, demodulate=False, bias=layer.bias, clamp=layer.conv_clamp)


def _factors(layer: Any) -> tuple[int, int]:
    """How much a `ModulatedConv2d` upsamples and downsamples."""
    if hasattr(layer, "sample_mode"):
        return 1 + (layer.sample_mode == "upsample"), 1 + (layer.sample_mode == "downsample")
    return (2, 1) if layer.upsample else (1, 2 if layer.downsample else 1)


def _modulated_conv(conv: Conv, layer: Any, x: Tensor, style: Tensor, **epilogue: Any) -> Tensor:
    # The weight's scale and BasicSR's epsilon both go into the styles, which are far smaller.
    scale, (up, down), f = layer.scale, _factors(layer), None
    if layer.demodulate and hasattr(layer, "sample_mode"):
        scale = scale * (DEMODULATION_EPSILON / layer.eps) ** 0.5
    styles = layer.modulation(style).reshape(x.shape[:2]) * scale
    if up != down:
        f = (layer.blur if hasattr(layer, "blur") else layer.smooth).kernel.to(x.device) / up**2
    return conv(
        x,
        layer.weight.squeeze(0),
        styles,
        up=up,
        down=down,
        padding=layer.padding if f is None else layer.weight.shape[-1] // 2,
        resample_filter=f,
        demodulate=layer.demodulate,
        flip_weight=up == 1,
        **epilogue,
    )


def _styled_conv(
    conv: Conv, layer: Any, x: Tensor, style: Tensor, noise: Tensor | None = None
) -> Tensor | None:
    inner, activate = convolution_of(layer), layer.activate
    up, down = _factors(inner)
    shape = x.shape[0], 1, x.shape[2] * up // down, x.shape[3] * up // down
    if inner.padding != inner.weight.shape[-1] // 2 or inner.weight.shape[-1] % 2 == 0:
        return None
    if noise is None:
        noise = x.new_empty(shape).normal_()
    elif not isinstance(noise, Tensor) or noise.shape[:-2] not in ((), (1, 1), shape[:2]):
        return None  # such as a field for each channel
    strength = layer.noise.weight if hasattr(layer, "noise") else layer.weight
    if strength.numel() != 1:
        return None
    activation = {"act": "lrelu", "alpha": activate.negative_slope, "gain": activate.scale}
    return _modulated_conv(
        conv, inner, x, style, noise=noise * strength, bias=activate.bias, **activation
    )
