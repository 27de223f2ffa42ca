"""The tile sizes that the Triton kernels ship with, and how they shrink to fit a problem."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Product(NamedTuple):
    """The convolution's tile, and how many steps of its sum are loaded ahead."""

    pixels: int
    filters: int
    terms: int
    warps: int
    stages: int


class Tiles(NamedTuple):
    block: int  # elements to a program, outside the convolution
    warps: int
    rows: int  # that a lane of the filter computes
    product: Product  # for half precision, channels-last, with widths that are multiples of 16

    def filter_tile(self, y: Tensor, up: int, down: int, taps: int) -> tuple[int, int, int]:
        """Rows, bands and channels for the result `y`, given the vertical factors and taps."""
        rows = math.ceil((self.rows if down <= taps else 1) / up) * up
        channels = _fit(y.shape[1], 1, 64) if y.stride(1) == 1 else 1
        # An element that cannot move in a vector needs its own address, so a thread holds fewer.
        each = 16 // y.itemsize if channels > 1 and y.shape[1] % 16 == 0 else 2
        return rows, 32 * self.warps * each // channels, channels

    def product_tile(self, pixels: int, weight: Tensor, layout: torch.memory_format) -> Product:
        """One that keeps within the registers. `wgmma` needs 64 rows, and `tl.dot` 16 terms."""
        filters, channels = weight.shape[:2]
        vector_loads = channels % 16 == 0
        vector_stores = filters % 16 == 0 and layout == torch.channels_last
        roomy = vector_loads and vector_stores and weight.itemsize == 2
        depth = 128 // weight.itemsize if vector_loads else 16
        most = self.product if roomy else Product(64, 64, depth, 4 if filters <= 32 else 8, 3)
        pixels = _fit(pixels, 64, most.pixels)
        return most._replace(
            pixels=pixels,
            filters=_fit(filters, 16, most.filters),
            terms=_fit(math.prod(weight.shape[1:]), 16, most.terms),
            warps=max(4, most.warps * pixels // most.pixels),
        )


TILES = {
    "triton-small": Tiles(512, 2, 2, Product(64, 64, 64, 4, 4)),
    "triton": Tiles(1024, 4, 4, Product(128, 128, 64, 8, 3)),
    "triton-large": Tiles(2048, 8, 8, Product(256, 64, 32, 8, 4)),
}


def _fit(size: int, smallest: int, largest: int) -> int:
    return min(1 << (max(size, smallest) - 1).bit_length(), largest)
