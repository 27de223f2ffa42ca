"""Draw band masks that look like the lanes of a real blot."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ganblot_fast.errors import InputError

# In pixels whatever the mask's size, because the model learns from crops at native resolution.
_LANE_PITCH = (38, 56)
_THICKNESSES = ((4, 7), (7, 12), (12, 22))
_THICKNESS_ODDS = (0.4, 0.42, 0.18)
_ROW_SPACING = 56
_MIN_PITCH = 8
_MARGINS = 8


@dataclass(frozen=True)
class Layouts:
    """How to draw masks. Without a range of `lanes`, as many are drawn as fit."""

    height: int = 64
    width: int = 256
    lanes: tuple[int, int] | None = None  # the fewest and the most

    def __post_init__(self) -> None:
        size = f"{self.width}×{self.height}"
        if min(self.height, self.width) < 8:
            raise InputError(f"cannot draw layouts of {size}: 8×8 is the smallest")
        most = max(1, (self.width - _MARGINS) // _MIN_PITCH)
        if self.lanes and not 1 <= self.lanes[0] <= self.lanes[1] <= most:
            fewest, asked = self.lanes
            raise InputError(f"cannot draw {fewest} to {asked} lanes: {size} holds 1 to {most}")

    def draw(self, count: int, seed: int) -> Iterator[np.ndarray]:
        """Bool [H,W] masks. Each depends on the seed and its position, not on `count`."""
        for number in range(count):
            yield _draw_layout(np.random.default_rng([seed % 2**64, number]), self)


def draw_layouts(count: int, height: int = 64, width: int = 256, seed: int = 0) -> list[np.ndarray]:
    return list(Layouts(height, width).draw(count, seed))


def _draw_layout(rng: np.random.Generator, layouts: Layouts) -> np.ndarray:
    height, width = layouts.height, layouts.width
    pitch = min(rng.uniform(*_LANE_PITCH), width - 2)
    if layouts.lanes:
        lanes = int(rng.integers(*layouts.lanes, endpoint=True))
        pitch = min(pitch, max((width - _MARGINS) / lanes, _MIN_PITCH))
    else:
        lanes = max(1, int((width - _MARGINS) / pitch) - int(rng.random() < 0.25))
    slack = width - lanes * pitch
    centres = slack * rng.uniform(0.3, 0.7) + (np.arange(lanes) + 0.5) * pitch
    band_width = pitch * rng.uniform(0.7, 0.9)
    across = np.linspace(-1, 1, width)
    bend = min(width / 256, height / 64, 2)
    smile = bend * (rng.normal(0, 2) * (across**2 - 0.5) + rng.normal(0, 1.5) * across)

    rows = int(rng.integers(max(1, height // (2 * _ROW_SPACING)), height // _ROW_SPACING + 2))
    rows = rows if height >= 48 and (height > 80 or rng.random() < 0.6) else 1
    spacing = height / (rows + 1)
    mask = np.zeros((height, width), bool)
    for row in range(rows):
        line = spacing * (row + 1 + rng.uniform(-0.15, 0.15)) + smile
        thickness = rng.uniform(*_THICKNESSES[rng.choice(3, p=_THICKNESS_ODDS)])
        _draw_row(mask, rng, line, centres, band_width, min(thickness, 0.5 * spacing))
    return mask


def _draw_row(
    mask: np.ndarray,
    rng: np.random.Generator,
    line: np.ndarray,
    centres: np.ndarray,
    band_width: float,
    thickness: float,
) -> None:
    present = rng.random(len(centres)) >= rng.choice([0, 0.15, 0.45], p=[0.5, 0.35, 0.15])
    present[rng.integers(len(centres))] = True
    loads = np.exp(rng.normal(0, rng.uniform(0.08, 0.3), len(centres))).clip(0.55, 1.45)
    waist = rng.uniform(0.25, 0.5) if rng.random() < 0.25 else 0.0
    squareness, sag = rng.uniform(2.5, 6), rng.normal(0, 0.9)
    centres, loads = centres[present], loads[present]
    wedge, shift, tilt = rng.normal(0, (0.1, 0.6, 0.5), (len(centres), 3)).T
    # Bands never overlap, so each column belongs to the nearest.
    x = np.arange(len(line))
    band = np.searchsorted((centres[1:] + centres[:-1]) / 2, x)
    along = ((x - centres[band]) / (band_width / 2 * loads**0.2)[band]).clip(-1, 1)
    outline = np.sqrt(1 - np.abs(along) ** squareness) * (1 - waist * np.exp(-5 * along**2))
    outline *= 1 + wedge[band] * along
    middle = line + shift[band] + sag * along**2 + tilt[band] * along
    reach = np.maximum(thickness * loads, 3)[band] / 2 * outline
    y = np.arange(
        max(0, int((middle - reach).min())), min(len(mask), int((middle + reach).max()) + 1)
    )
    mask[y] |= np.abs(y[:, None] - middle) < reach
