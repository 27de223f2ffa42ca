"""Counter-based Gaussian noise, bit for bit as in ganblot_fast/ops/noise.py."""

import triton
import triton.language as tl


@triton.jit
def _mix(word: tl.tensor) -> tl.tensor:
    for _ in tl.static_range(2):
        word = (word ^ word >> 16) * 0x45D9F3B
    return word ^ word >> 16


@triton.jit
def keyed_noise(
    noise: tl.tensor,
    keys: tl.tensor,
    quantiles: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    line = index // width
    key = keys + line // height * 2
    bits = _mix((line % height).to(tl.uint32) << 16 | (index % width).to(tl.uint32))
    for word in tl.static_range(2):
        bits = _mix(bits ^ tl.load(key + word, inside, 0).to(tl.uint32))
    tl.store(noise + index, tl.load(quantiles + (bits >> 16).to(tl.int32)), inside)
