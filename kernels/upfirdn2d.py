"""Upsample, pad, filter and downsample. Only taps that meet a real sample are visited."""

import triton
import triton.language as tl


@triton.jit
def _first_tap(start: tl.tensor, UP: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """For a filter placed at `start` on the upsampled axis: its first live tap, and the sample."""
    tap = (UP - start % UP) % UP  # right whichever sign `%` gives for a negative start
    return tap, (start + tap) // UP


@triton.jit
def upfirdn2d(
    y: tl.tensor,
    x: tl.tensor,
    taps: tl.tensor,
    count: tl.tensor,
    y_shape: tl.tuple,
    x_size: tl.tuple,
    x_strides: tl.tuple,
    left: tl.tensor,
    top: tl.tensor,
    TAPS_X: tl.constexpr,
    TAPS_Y: tl.constexpr,
    UP_X: tl.constexpr,
    UP_Y: tl.constexpr,
    DOWN_X: tl.constexpr,
    DOWN_Y: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """`y` is dense, and each sample is stored as `y_shape`: [C, H, W, 1] or [1, H, W, C]."""
    planes, height, width, interleaved = y_shape
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    pixel = index // interleaved
    line = pixel // width
    plane = line // height
    channel = plane % planes + index % interleaved
    image = x + plane // planes * x_strides[0] + channel * x_strides[1]
    tap_y, row = _first_tap(line % height * DOWN_Y - top, UP_Y)
    tap_x, column = _first_tap(pixel % width * DOWN_X - left, UP_X)

    total = tl.zeros([BLOCK], tl.float32)
    for i in range((TAPS_Y + UP_Y - 1) // UP_Y):
        has_tap_y = tap_y + i * UP_Y < TAPS_Y
        has_row = inside & has_tap_y & (row + i >= 0) & (row + i < x_size[0])
        for j in range((TAPS_X + UP_X - 1) // UP_X):
            has_tap_x = tap_x + j * UP_X < TAPS_X
            live = has_row & has_tap_x & (column + j >= 0) & (column + j < x_size[1])
            tap = (tap_y + i * UP_Y) * TAPS_X + tap_x + j * UP_X
            factor = tl.load(taps + tap, has_tap_y & has_tap_x, 0.0)
            value = tl.load(image + (row + i) * x_strides[2] + (column + j) * x_strides[3], live, 0)
            total += value.to(tl.float32) * factor
    tl.store(y + index, total, inside)
