"""The StyleGAN2 ops and the histogram loss, differentiable to any order."""

from ganblot_fast.ops.bias_act import bias_act
from ganblot_fast.ops.histogram import histogram_loss, soft_histogram
from ganblot_fast.ops.modulated_conv2d import conv2d, modulated_conv2d
from ganblot_fast.ops.upfirdn2d import downsample2d, filter2d, setup_filter, upfirdn2d, upsample2d

__all__ = [
    "bias_act",
    "conv2d",
    "downsample2d",
    "filter2d",
    "histogram_loss",
    "modulated_conv2d",
    "setup_filter",
    "soft_histogram",
    "upfirdn2d",
    "upsample2d",
]
