"""What the convolution and the filter share: addressing an image, and the end of a layer.

A `view` is a (tensor, strides) pair with four axes. A tile's `place` is its (sample, channel, row,
column), which broadcast against one another.
"""

import triton
import triton.language as tl

from ganblot_fast.kernels.bias_act import apply_ramp


@triton.jit
def address(
    view: tl.tuple, sample: tl.tensor, channel: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tl.tensor:
    start, strides = view
    return (
        start + sample * strides[0] + row * strides[2] + column * strides[3] + channel * strides[1]
    )


@triton.jit
def apply_epilogue(
    total: tl.tensor,
    epilogue: tl.tuple,
    place: tl.tuple,
    channels: tl.tensor,
    has_sample: tl.tensor,
    has_pixel: tl.tensor,
) -> tl.tensor:
    """`ramp(total * scale + noise + bias) + residual`. `scale` and `bias` are dense fp32."""
    sample, channel, row, column = place
    has_channel = channel < channels
    if epilogue[0] is not None:
        total *= tl.load(epilogue[0] + sample * channels + channel, has_sample & has_channel)
    if epilogue[1] is not None:
        total += tl.load(address(epilogue[1], sample, 0, row, column), has_pixel).to(tl.float32)
    if epilogue[2] is not None:
        total += tl.load(epilogue[2] + channel, has_channel)
    if epilogue[3] is not None:
        total = apply_ramp(total, epilogue[3])
    if epilogue[4] is not None:
        residual = address(epilogue[4], sample, channel, row, column)
        total += tl.load(residual, has_pixel & has_channel).to(tl.float32)
    return total
