"""Sums over the histogram's cells, and their adjoint. Both work in fp64 on dense rows."""

import triton
import triton.language as tl

from ganblot_fast.kernels.bias_act import clamp_keeping_nan


@triton.jit
def _locate(
    value: tl.tensor, scale: tl.tensor, offset: tl.tensor, cells: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Each value's cell and its fraction of the way across. NaN lies in cell 0 at NaN."""
    position = clamp_keeping_nan(value.to(tl.float64) * scale + offset, 0, cells - 1)
    cell = tl.where(position == position, position, 0).to(tl.int32)
    return cell, position - cell.to(tl.float64)


@triton.jit
def cell_moments(
    tables: tl.tensor,
    x: tl.tensor,
    weights: tl.tensor,
    total_weights: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    scale: tl.float64,
    offset: tl.float64,
    cells: tl.tensor,
    copies: tl.tensor,
    POWERS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Add into zeroed `tables` [rows, copies, cells, POWERS].

    Neighbours go to different copies, or a flat image would queue on one address.
    `total_weights` holds each row's sum of absolute weights.
    """
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    row = index // length
    cell, fraction = _locate(tl.load(x + index, inside, 0.0), scale, offset, cells)
    entry = tables + ((row * copies + index % copies) * cells + cell) * POWERS
    if weights is not None:
        term = tl.load(weights + index, inside, 0.0).to(tl.float64)
        bound = tl.load(total_weights + row, inside, 0.0)
    else:
        term = tl.full([BLOCK], 1, tl.float64)
        bound = term * length
    # Adding and removing this rounds the terms to a grid on which all their sums are exact,
    # so the order in which the atomics land cannot change a bit.
    rounder = 4 * bound
    for power in tl.static_range(POWERS):
        tl.atomic_add(entry + power, (term + rounder) - rounder, inside, sem="relaxed")
        term *= fraction


@triton.jit
def cell_polynomial(
    y: tl.tensor,
    x: tl.tensor,
    table: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    scale: tl.float64,
    offset: tl.float64,
    cells: tl.tensor,
    POWERS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    cell, fraction = _locate(tl.load(x + index, inside, 0.0), scale, offset, cells)
    entry = table + (index // length * cells + cell) * POWERS
    total = tl.zeros([BLOCK], tl.float64)
    for power in tl.static_range(POWERS - 1, -1, -1):
        total = total * fraction + tl.load(entry + power, inside, 0.0)
    tl.store(y + index, total.to(tl.float32), inside)
