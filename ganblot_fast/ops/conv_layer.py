"""Runs a convolution layer in the fewest kernels that its backend and its gradients allow."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast.ops import cpu_backend, cpu_layer
from ganblot_fast.ops.bias_act import Activation, activate
from ganblot_fast.ops.convolution import convolve
from ganblot_fast.ops.cpu_steps import filter_energy, flip_taps, relayout
from ganblot_fast.ops.layer_steps import split_window
from ganblot_fast.ops.pointwise import pointwise
from ganblot_fast.ops.primitives import Backend, Epilogue, Window
from ganblot_fast.ops.tensors import has_one_wide_dtype, layout_of, needs_grad
from ganblot_fast.ops.upfirdn2d import (
    resample,
)

DEMODULATION_EPSILON = 1e-8
_IDENTITY = Activation.parse("linear", None, None, None)


def demodulation(styles: Tensor, weight_energy: Tensor) -> Tensor:
    """[N, O] from styles [N, I] and the filters' sums of squares [O, I]."""
    device = "cuda" if styles.is_cuda else "cpu"
    if torch.is_autocast_enabled(device):
        with torch.autocast(device, enabled=False):
            return demodulation(styles, weight_energy)
    return (F.linear(styles * styles, weight_energy) + DEMODULATION_EPSILON).rsqrt()


def convolve_layer(
    kernels: Backend | None,
    x: Tensor,
    weight: Tensor,
    window: Window,
    blur: Tensor | None = None,
    styles: Tensor | None = None,
    scale: Tensor | None = None,
    noise: Tensor | None = None,
    bias: Tensor | None = None,
    activation: Activation = _IDENTITY,
    layout: torch.memory_format | None = None,
    demodulate: bool = False,
    flip: bool = False,
) -> Tensor:
    """A whole layer on checked arguments: one kernel if it can be, else differentiable steps.

    `demodulate` takes the scale from the weight and styles. `flip` turns the filters half round.
    """
    upsamples, downsamples = window.up != (1, 1), window.down != (1, 1)
    up_blur = blur * window.up[0] ** 2 if blur is not None and upsamples else None
    ramp, layout = activation.as_ramp(), layout or layout_of(x)
    operands, epilogue = (x, weight, styles, scale, noise, bias), None
    if (
        kernels is not None
        and ramp is not None
        and (blur is None or not downsamples)
        and kernels.can_convolve(x, weight, window, up_blur)
    ):
        epilogue = Epilogue(scale, noise, bias, ramp)
    if epilogue and kernels is cpu_backend and not needs_grad(*operands):
        settings = layout, flip, DEMODULATION_EPSILON if demodulate else 0.0
        y = cpu_backend.convolve(x, weight, window, up_blur, styles, epilogue, *settings)
        return _in_layout(kernels, y, layout)

    if demodulate and styles is not None:
        scale = demodulation(styles, filter_energy(kernels, weight))
        epilogue = epilogue and epilogue._replace(scale=scale)
    if epilogue and kernels is cpu_backend and has_one_wide_dtype(*operands):
        y = cpu_layer.layer(x, weight, window, up_blur, styles, epilogue, flip)
        return _in_layout(kernels, y, layout)
    weight = flip_taps(kernels, weight) if flip else weight
    if epilogue and kernels is not None and not needs_grad(*operands):
        y = kernels.convolve(x, weight, window, up_blur, styles, epilogue)
        return _in_layout(kernels, y, layout)

    if styles is not None and _is_narrow_pointwise(kernels, x, weight, window):
        filters = weight[:, :, 0, 0] * styles[:, None]
        y = finish(kernels, pointwise(x, filters), scale, noise, bias, activation)
        return y.to(x.dtype).contiguous(memory_format=layout)

    y = x
    if kernels is cpu_backend and weight.shape[2:] == (3, 3):
        y = relayout(kernels, x, torch.channels_last)  # once, for all steps and their gradients
    if styles is not None:
        y = (y * styles[:, :, None, None]).to(x.dtype)
    y = _convolve_and_blur(kernels, y, weight, window, blur, up_blur)
    y = finish(kernels, y, scale, noise, bias, activation)
    return _in_layout(kernels, y.to(x.dtype), layout)


def _convolve_and_blur(
    kernels: Backend | None,
    y: Tensor,
    weight: Tensor,
    window: Window,
    blur: Tensor | None,
    up_blur: Tensor | None,
) -> Tensor:
    if up_blur is not None:
        # Filtering commutes with the convolution, which then never multiplies the inserted zeros.
        whole, rest = split_window(window, weight)
        y = resample(kernels, convolve(kernels, y, weight, whole), up_blur, rest)
        if blur is not None and window.down != (1, 1):
            y = resample(kernels, y, blur, Window(down=window.down))
    elif blur is not None:
        y = resample(kernels, y, blur, Window(padding=window.padding))
        y = convolve(kernels, y, weight, Window(down=window.down))
    else:
        y = convolve(kernels, y, weight, window)
    return y


def _in_layout(kernels: Backend | None, y: Tensor, layout: torch.memory_format) -> Tensor:
    y = relayout(kernels, y, layout)
    # One channel or pixel fits both layouts, and torch's ops then go by the unused strides.
    if kernels is cpu_backend and y.stride(1) == 1 and y.is_contiguous():
        return y.clone(memory_format=torch.contiguous_format)
    return y


def _is_narrow_pointwise(
    kernels: Backend | None, x: Tensor, weight: Tensor, window: Window
) -> bool:
    """An output layer, whose few filters are far cheaper to scale than the image is."""
    is_narrow = weight.shape[0] <= 4 and weight.shape[2:] == (1, 1)
    return kernels is cpu_backend and is_narrow and window == Window() and x.dtype == weight.dtype


def finish(
    kernels: Backend | None,
    y: Tensor,
    scale: Tensor | None,
    noise: Tensor | None,
    bias: Tensor | None,
    activation: Activation,
) -> Tensor:
    if scale is not None:
        y = y * scale[:, :, None, None]
    if noise is not None:
        y = y + noise
    if bias is None and activation == _IDENTITY:
        return y
    return activate(kernels, y, bias, 1, activation)
