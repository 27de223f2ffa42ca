"""Upsample, pad, filter and downsample, then the epilogue of a layer.

Only taps that meet a real sample are visited. A lane computes a band of `ROWS` outputs, one under
another, so that each sample is loaded once for all of them.
"""

# The tuples grow as loops are unrolled, which mypy cannot follow.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from ganblot_fast.kernels.epilogue import address, apply_epilogue


@triton.jit
def upfirdn2d(
    y: tl.tuple,
    x: tl.tuple,
    taps: tl.tensor,
    epilogue: tl.tuple,
    y_shape: tl.tuple,
    x_size: tl.tuple,
    left: tl.tensor,
    top: tl.tensor,
    PHASE_X: tl.constexpr,
    PHASE_Y: tl.constexpr,
    TAPS_X: tl.constexpr,
    TAPS_Y: tl.constexpr,
    UP_X: tl.constexpr,
    UP_Y: tl.constexpr,
    DOWN_X: tl.constexpr,
    DOWN_Y: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_BANDS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The padding is `left * UP_X + PHASE_X` and `top * UP_Y + PHASE_Y`. No `taps` means [[1]].

    `ROWS` is a multiple of `UP_Y`, so every band meets the same taps. `BLOCK_CHANNELS` is 1 unless
    the channels are innermost.
    """
    batch, channels, height, width = y_shape
    bands = (height + ROWS - 1) // ROWS
    program = tl.program_id(0).to(INDEX)
    if BLOCK_CHANNELS > 1:
        blocks = (channels + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
        lane = program // blocks * BLOCK_BANDS + tl.arange(0, BLOCK_BANDS)[:, None]
        sample = lane // width // bands
        channel = program % blocks * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    else:
        lane = program * BLOCK_BANDS + tl.arange(0, BLOCK_BANDS)[:, None]
        sample = lane // width // bands // channels
        channel = lane // width // bands % channels
    band, column = lane // width % bands, lane % width
    has_sample = sample < batch
    inside = has_sample & (channel < channels)

    position = column * DOWN_X + (UP_X - 1 - PHASE_X)
    first_row, first_column = band * (ROWS // UP_Y * DOWN_Y) - top, position // UP_X - left
    first_tap = UP_X - 1 - position % UP_X if UP_X > 1 else tl.full([], 0, tl.int32)
    corner = address(x, sample, channel, first_row, first_column)

    totals = (tl.full([BLOCK_BANDS, BLOCK_CHANNELS], 0, tl.float32),) * ROWS
    for j in range((TAPS_X + UP_X - 1) // UP_X):
        tap = first_tap + j * UP_X
        live = inside & (first_column + j >= 0) & (first_column + j < x_size[1]) & (tap < TAPS_X)
        factors = ()
        for i in tl.static_range(TAPS_Y):
            factor = 1.0 if taps is None else tl.load(taps + i * TAPS_X + tap, tap < TAPS_X, 0.0)
            factors += (factor,)
        source = corner
        for i in tl.static_range(((ROWS - 1) * DOWN_Y + TAPS_Y - PHASE_Y + UP_Y - 1) // UP_Y):
            has_row = (first_row >= -i) & (first_row < x_size[0] - i)
            value = tl.load(source, live & has_row, 0.0).to(tl.float32)
            source += x[1][2]
            sums = ()
            for r in tl.static_range(ROWS):
                total = totals[r]
                if (PHASE_Y + i * UP_Y - r * DOWN_Y) // TAPS_Y == 0:  # the filter covers sample i
                    total += value * factors[PHASE_Y + i * UP_Y - r * DOWN_Y]
                sums += (total,)
            totals = sums
        corner += x[1][3]

    # No store comes before the last load, so that the rows share their scale and bias.
    results = ()
    for r in tl.static_range(ROWS):
        row = band * ROWS + r
        place, has_pixel = (sample, channel, row, column), has_sample & (row < height)
        results += (apply_epilogue(totals[r], epilogue, place, channels, has_sample, has_pixel),)
    target = address(y, sample, channel, band * ROWS, column)
    for r in tl.static_range(ROWS):
        tl.store(target, results[r], inside & (band * ROWS + r < height))
        target += y[1][2]
