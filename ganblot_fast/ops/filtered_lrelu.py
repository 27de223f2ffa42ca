"""StyleGAN3's leaky ReLU, applied at a higher sampling rate."""

import math

from torch import Tensor

from ganblot_fast.ops.bias_act import bias_act
from ganblot_fast.ops.checks import integer
from ganblot_fast.ops.upfirdn2d import Ints, upfirdn2d


def filtered_lrelu(
    x: Tensor,
    fu: Tensor | None = None,
    fd: Tensor | None = None,
    b: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: Ints = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: float | None = None,
    flip_filter: bool = False,
) -> Tensor:
    """Add `b`, upsample through `fu`, activate, and downsample through `fd`."""
    y = upfirdn2d(bias_act(x, b), fu, up, 1, padding, flip_filter, integer("up", up, 1) ** 2)
    y = bias_act(y, act="lrelu", alpha=slope, gain=gain, clamp=clamp)
    return upfirdn2d(y, fd, down=down, flip_filter=flip_filter)
