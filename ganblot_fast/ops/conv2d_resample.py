"""A convolution that resamples through a filter, in groups or not."""

import torch
from torch import Tensor

from ganblot_fast.ops import dispatch
from ganblot_fast.ops.checks import check_images, check_tensor, integer
from ganblot_fast.ops.conv_layer import convolve_layer
from ganblot_fast.ops.cpu_steps import flip_taps
from ganblot_fast.ops.modulated_conv2d import convolve_directly, plan_resampling
from ganblot_fast.ops.primitives import Window
from ganblot_fast.ops.tensors import layout_of
from ganblot_fast.ops.upfirdn2d import Ints, resample

_WIDE_GROUP = 16  # channels from which a call for each group beats one direct convolution


def conv2d_resample(
    x: Tensor,
    w: Tensor,
    f: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: Ints = 0,
    groups: int = 1,
    flip_weight: bool = True,
    flip_filter: bool = False,
) -> Tensor:
    """Upsample through `f`, convolve with `w` [O, I / groups, kh, kw], downsample through `f`."""
    check_images("x", x)
    check_tensor("w", w, ("O", "I", "kh", "kw"), x)
    groups = integer("groups", groups, 1)
    if w.numel() == 0 or w.shape[1] * groups != x.shape[1] or w.shape[0] % groups:
        raise ValueError(
            f"w of shape {list(w.shape)} does not fit {x.shape[1]} channels in {groups} groups"
        )
    window, blur, _ = plan_resampling(x, w, "f", f, up, down, padding)
    if flip_filter and blur is not None:
        blur = blur.flip(0, 1)
    kernels = dispatch.select(x, w, f)
    if blur is not None and up == 1 and w.shape[2:] == (1, 1):
        # Filter only the pixels that are kept.
        x, window, blur = resample(kernels, x, blur, window), Window(), None
    if groups == 1:
        return convolve_layer(kernels, x, w, window, blur, flip=not flip_weight)
    w = w if flip_weight else flip_taps(kernels, w)
    if w.shape[1] >= _WIDE_GROUP and (kernels is not None or up > 1):
        pairs = zip(x.chunk(groups, 1), w.chunk(groups), strict=True)
        y = torch.cat([convolve_layer(kernels, *pair, window, blur) for pair in pairs], 1)
    else:
        y = convolve_directly(kernels, x, w, window, blur, groups)
    return y.to(x.dtype).contiguous(memory_format=layout_of(x))
