"""Bias, activation, gain and clamp, and their gradient, on densely stored tensors.

A `ramp` is (slope, gain, limit). A limit of None compiles the clamp away.
"""

import triton
import triton.language as tl


@triton.jit
def clamp_keeping_nan(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.where(value < low, low, tl.where(value > high, high, value))


@triton.jit
def _leak(value: tl.tensor, slope: tl.tensor) -> tl.tensor:
    # ReLU takes an infinity to 0, which multiplying by its slope would not.
    return tl.where(slope == 0, 0.0, value * slope)


@triton.jit
def apply_ramp(value: tl.tensor, ramp: tl.tuple) -> tl.tensor:
    value = tl.where(value < 0, _leak(value, ramp[0]), value) * ramp[1]
    if ramp[2] is not None:
        value = clamp_keeping_nan(value, -ramp[2], ramp[2])
    return value


@triton.jit
def bias_act(
    y: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    count: tl.tensor,
    run: tl.tensor,
    channels: tl.tensor,
    ramp: tl.tuple,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each `run` of consecutive elements shares one of the bias's `channels`."""
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    value = tl.load(x + index, inside).to(tl.float32)
    if bias is not None:
        value += tl.load(bias + index // run % channels).to(tl.float32)
    tl.store(y + index, apply_ramp(value, ramp), inside)


@triton.jit
def bias_act_gradient(
    result: tl.tensor,
    y: tl.tensor,
    grad: tl.tensor,
    count: tl.tensor,
    ramp: tl.tuple,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    output = tl.load(y + index, inside).to(tl.float32)
    value = tl.load(grad + index, inside).to(tl.float32) * ramp[1]
    value = tl.where(output > 0, value, _leak(value, ramp[0]))
    if ramp[2] is not None:
        # A clamped output holds the limit as rounded to its own dtype.
        limit = tl.full([BLOCK], ramp[2], tl.float32).to(y.dtype.element_ty).to(tl.float32)
        value = tl.where(tl.abs(output) < limit, value, 0.0)
    tl.store(result + index, value, inside)
