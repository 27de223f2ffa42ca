"""The modulated convolution as an implicit GEMM: pixels × (taps · input channels) × filters.

A program computes a tile of one sample, so the style and the demodulation are vectors to it.
An upsampling convolution is one launch per phase, on strided views of the output and the weight.
"""

import triton
import triton.language as tl

from ganblot_fast.kernels.epilogue import address, apply_epilogue


@triton.jit(do_not_specialize=["left", "top"])
def modulated_conv2d(
    y: tl.tuple,
    x: tl.tuple,
    weight: tl.tuple,
    styles: tl.tensor,
    epilogue: tl.tuple,
    y_shape: tl.tuple,
    x_size: tl.tuple,
    left: tl.tensor,
    top: tl.tensor,
    CHANNELS: tl.constexpr,
    TAPS_X: tl.constexpr,
    TAPS_Y: tl.constexpr,
    DOWN_X: tl.constexpr,
    DOWN_Y: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_FILTERS: tl.constexpr,
    BLOCK_TERMS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """`styles` is dense fp32. Products are taken in the weight's dtype."""
    filters, height, width = y_shape
    filter_blocks = tl.cdiv(filters, BLOCK_FILTERS)
    pixel_blocks = tl.cdiv(tl.cast(height, INDEX) * width, BLOCK_PIXELS)
    # Filters vary fastest, so that programs which read the same pixels run together.
    program = tl.program_id(0).to(INDEX)
    sample = program // filter_blocks // pixel_blocks
    pixel = program // filter_blocks % pixel_blocks * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    output = program % filter_blocks * BLOCK_FILTERS + tl.arange(0, BLOCK_FILTERS)[None, :]
    row, column = (pixel // width)[:, None], (pixel % width)[:, None]
    has_pixel, has_output = row < height, output < filters

    total = tl.zeros([BLOCK_PIXELS, BLOCK_FILTERS], tl.float32)
    TERMS: tl.constexpr = TAPS_Y * TAPS_X * CHANNELS
    if TERMS > 0:  # a phase has no taps where the kernel is smaller than the upsampling
        for first in range(0, TERMS, BLOCK_TERMS):
            term = first + tl.arange(0, BLOCK_TERMS).to(INDEX)
            has_term = term < TERMS
            channel = term % CHANNELS
            tap_y, tap_x = term // CHANNELS // TAPS_X, term // CHANNELS % TAPS_X

            source = address(weight, output, channel[:, None], tap_y[:, None], tap_x[:, None])
            factors = tl.load(source, has_term[:, None] & has_output, 0.0)

            x_row = row * DOWN_Y - top + tap_y[None, :]
            x_column = column * DOWN_X - left + tap_x[None, :]
            live = (x_row >= 0) & (x_row < x_size[0]) & (x_column >= 0) & (x_column < x_size[1])
            source = address(x, sample, channel[None, :], x_row, x_column)
            values = tl.load(source, live & has_pixel & has_term[None, :], 0.0)
            if styles is not None:
                style = tl.load(styles + sample * CHANNELS + channel)
                values = values.to(tl.float32) * style[None, :]
            total = tl.dot(values.to(factors.dtype), factors, total, input_precision=PRECISION)

    total = apply_epilogue(total, epilogue, (sample, output, row, column), filters, True, has_pixel)
    tl.store(address(y, sample, output, row, column), total, has_pixel & has_output)
