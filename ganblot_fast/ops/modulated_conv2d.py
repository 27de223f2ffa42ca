"""StyleGAN2's modulated convolution, and the plain one that shares its kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast.ops import dispatch
from ganblot_fast.ops.bias_act import Activation
from ganblot_fast.ops.checks import (
    check_broadcast,
    check_images,
    check_tensor,
    factors,
    integer,
    sides,
)
from ganblot_fast.ops.conv_layer import DEMODULATION_EPSILON, convolve_layer, demodulation, finish
from ganblot_fast.ops.cpu_steps import filter_energy
from ganblot_fast.ops.primitives import Backend, Window
from ganblot_fast.ops.tensors import as_dtype, layout_of, wide_dtype
from ganblot_fast.ops.upfirdn2d import (
    Ints,
    check_fits,
    correlation_taps,
    filter_size,
    pad_for_down,
    pad_for_up,
    resample,
)


def modulated_conv2d(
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
    *,
    bias: Tensor | None = None,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    weight_energy: Tensor | None = None,
) -> Tensor:
    """Scale `x` [N, I, H, W] by `styles` [N, I], convolve, demodulate, add noise, and `bias_act`.

    `weight` is [O, I, kh, kw]; `flip_weight=True` is correlation, as in `F.conv2d`. With `up` or
    `down` the image is resampled through `resample_filter`. `noise` is [N, 1, H, W] or [H, W].
    `weight_energy` [O, I] is each filter's sum of squares, for callers that have kept it.
    """
    _check_operands(x, weight, bias)
    check_tensor("styles", styles, x.shape[:2], x)
    activation = Activation.parse(act, alpha, gain, clamp)
    window, blur, size = plan_resampling(
        x, weight, "resample_filter", resample_filter, up, down, padding
    )
    if weight_energy is not None:
        check_tensor("weight_energy", weight_energy, weight.shape[:2], x)
    if noise is not None:
        check_broadcast("noise", noise, (x.shape[0], 1, *size), x)
        if noise.shape != (x.shape[0], 1, *size):
            noise = noise.expand(x.shape[0], 1, *size)

    kernels = dispatch.select(x, weight, styles, noise, resample_filter, bias, weight_energy)
    dtype, in_fp16 = wide_dtype(x), _may_convolve_in_fp16(x)
    weight, styles, scale = as_dtype(weight, dtype), as_dtype(styles, dtype), None
    if demodulate and (weight_energy is not None or in_fp16 or kernels is None):
        energy = filter_energy(kernels, weight) if weight_energy is None else weight_energy
        scale, demodulate = demodulation(styles, as_dtype(energy, dtype)), False
    if in_fp16:
        weight, styles, scale = _scaled_for_fp16(weight, styles, scale)
    if kernels is None:
        y = reference(x, weight if flip_weight else weight.flip(2, 3), styles, window, blur)
        y = finish(None, y, scale, noise, bias, activation)
        return y.to(x.dtype).contiguous(memory_format=layout_of(x))
    layer = x, weight, window, blur, styles, scale, noise, bias, activation
    return convolve_layer(kernels, *layer, demodulate=demodulate, flip=not flip_weight)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    *,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    channels_last: bool = False,
) -> Tensor:
    """Correlate `x` with `weight`, then `bias_act`. Pairs are [x, y], as in `upfirdn2d`.

    `channels_last` asks for that layout, which one input channel cannot show.
    """
    _check_operands(x, weight, bias)
    activation = Activation.parse(act, alpha, gain, clamp)
    window = Window(down=factors("stride", stride), padding=sides(padding))
    check_fits(x, window, weight.shape)
    kernels = dispatch.select(x, weight, bias)
    layout = torch.channels_last if channels_last else None
    return convolve_layer(
        kernels, x, weight, window, bias=bias, activation=activation, layout=layout
    )


def plan_resampling(
    x: Tensor, weight: Tensor, name: str, f: Tensor | None, up: int, down: int, padding: Ints
) -> tuple[Window, Tensor | None, tuple[int, int]]:
    """Check a convolution that resamples through `f`. Returns its window, blur and output size."""
    up, down = integer("up", up, 1), integer("down", down, 1)
    taps, padding = filter_size(name, f, x), sides(padding)
    if up > 1:
        padding = pad_for_up(padding, taps, (up, up))
    if down > 1:
        padding = pad_for_down(padding, taps, (down, down))
    window = Window((up, up), (down, down), padding)
    size = check_fits(x, window, weight.shape, *[taps] * ((up > 1) + (down > 1)))
    return window, correlation_taps(x, f, False, 1) if up > 1 or down > 1 else None, size


def reference(
    x: Tensor, weight: Tensor, styles: Tensor, window: Window, blur: Tensor | None
) -> Tensor:
    """The convolution before demodulation: scale, upsample, correlate, downsample."""
    y = (x * styles[:, :, None, None]).to(x.dtype)
    return convolve_directly(None, y, weight, window, blur)


def convolve_directly(
    kernels: Backend | None,
    x: Tensor,
    weight: Tensor,
    window: Window,
    blur: Tensor | None,
    groups: int = 1,
) -> Tensor:
    """Upsample through `blur`, correlate by torch's convolution, downsample through `blur`."""
    taps = correlation_taps(x, blur if window.up != (1, 1) else None, True, window.up[0] ** 2)
    y = resample(kernels, x, taps, window._replace(down=(1, 1)))
    y = F.conv2d(y, weight.to(x.dtype), groups=groups)
    if blur is not None and window.down != (1, 1):
        y = resample(kernels, y, blur, Window(down=window.down))
    return y


def _check_operands(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_images("x", x)
    check_tensor("weight", weight, None, x)
    if weight.ndim != 4 or weight.shape[1] != x.shape[1]:
        check_tensor("weight", weight, ("O", x.shape[1], "kh", "kw"))
    if weight.numel() == 0:
        raise ValueError(f"weight is empty: its shape is {list(weight.shape)}")
    if bias is not None:
        check_tensor("bias", bias, weight.shape[:1], x)


def _may_convolve_in_fp16(x: Tensor) -> bool:
    device = "cuda" if x.is_cuda else "cpu"
    autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    return torch.float16 in (x.dtype, autocast)


def _scaled_for_fp16(
    weight: Tensor, styles: Tensor, scale: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The same layer with operands near 1, so that its products and sums cannot overflow."""
    # Gradients are multiplied by these factors, and would underflow if they were smaller than
    # demodulation can make up for.
    least = DEMODULATION_EPSILON**0.5 if scale is not None else 1
    peak = styles.detach().abs().amax(1, keepdim=True).clamp(min=least)
    norm = weight.detach().flatten(1).norm(dim=1).clamp(min=least)
    undo = peak * norm
    return (
        weight / norm[:, None, None, None],
        styles / peak,
        undo if scale is None else scale * undo,
    )
