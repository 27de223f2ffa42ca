"""Cut training batches out of the strips."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ganblot_fast.data.corpus import Sample
from ganblot_fast.model.pixels import from_grey
from ganblot_fast.training.augment import on_membrane
from ganblot_fast.training.settings import WINDOW_UNIT
from ganblot_fast.training.styles import StylePool

# With one shape the synthesizer would lean on its distance to the borders, and fail at other sizes.
_ASPECTS = (0.5, 1.2, 2, 2, 3.3, 7)
_EMPTY_SHARE = 0.15
_TRIES = 6
_LARGE_SHARE = 0.2  # Of the batches: a quarter as many windows, of twice the side.


class Windows(NamedTuple):
    images: Tensor  # [N, 1, H, W]
    masks: Tensor  # [N, 1, H, W]
    codes: Tensor  # [N, code_size], of the whole strips


class WindowSampler:
    """Most windows lie wholly inside their strips. Large ones show the membrane around a strip."""

    def __init__(self, pool: StylePool, crop_size: int, rng: np.random.Generator) -> None:
        self.pool, self.crop_size, self.rng = pool, crop_size, rng
        self.sizes = np.array([strip.image.shape for strip in pool.strips])

    def draw(self, batch: int) -> tuple[Windows, Windows]:
        """Mask-image pairs, and as many style references of the same shape."""
        if self.rng.random() < _LARGE_SHARE:
            return self._draw_large(math.ceil(batch / 4))
        shape = self._shape()
        large_enough = np.flatnonzero((self.sizes >= shape).all(axis=1))
        pairs, styles = (self._cut(self.rng.choice(large_enough, batch), shape) for _ in range(2))
        return pairs, styles

    def _draw_large(self, batch: int) -> tuple[Windows, Windows]:
        side, with_bands = 2 * self.crop_size, self.rng.random() < 0.5
        height = _side(side / math.sqrt(self.rng.choice(_ASPECTS)), 4 * side)
        shape = height, _side(side**2 / height, 4 * side)

        def cut() -> Windows:
            positions = self.rng.integers(len(self.sizes), size=batch)
            strips = (self.pool.strips[position] for position in positions)
            placed = [on_membrane(strip, shape, with_bands, self.rng) for strip in strips]
            return self._stack(positions, [(window.image, window.mask) for window in placed])

        return cut(), cut()

    def _shape(self) -> tuple[int, int]:
        """A random shape, shrunk to fit a random strip so that small strips have their turn."""
        most_rows, most_columns = self.rng.choice(self.sizes)
        height = _side(self.crop_size / math.sqrt(self.rng.choice(_ASPECTS)), most_rows)
        return height, _side(self.crop_size**2 / height, most_columns)

    def _cut(self, positions: np.ndarray, shape: tuple[int, int]) -> Windows:
        strips = [self.pool.strips[position] for position in positions]
        placed = [(strip, self._box(strip, shape)) for strip in strips]
        return self._stack(
            positions, [(strip.image[box], strip.mask[box]) for strip, box in placed]
        )

    def _stack(
        self, positions: np.ndarray, windows: list[tuple[np.ndarray, np.ndarray]]
    ) -> Windows:
        codes = self.pool.codes[positions.tolist()]
        images, masks = codes.new_tensor(np.array(windows)).unsqueeze(2).unbind(1)
        return Windows(from_grey(images), masks.contiguous(), codes)

    def _box(self, strip: Sample, shape: tuple[int, int]) -> tuple[slice, slice]:
        wants_bands = self.rng.random() >= _EMPTY_SHARE
        for _ in range(_TRIES):
            top, left = self.rng.integers(np.subtract(strip.image.shape, shape), endpoint=True)
            box = slice(top, top + shape[0]), slice(left, left + shape[1])
            if strip.mask[box].any() == wants_bands:
                break
        return box


def _side(wanted: float, most: int) -> int:
    return WINDOW_UNIT * int(np.clip(round(wanted / WINDOW_UNIT), 1, most // WINDOW_UNIT))
