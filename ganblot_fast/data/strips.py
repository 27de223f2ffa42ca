"""Crop a whole scan to its rows of bands, dark on light."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from PIL import Image
from scipy import ndimage

from ganblot_fast.data.bands import (
    STRIP_HEIGHT,
    Box,
    band_scale,
    detail_scale,
    lane_background,
    odd,
)
from ganblot_fast.data.images import ImageSource, read_grey

_STRIP_ASPECT = 2.5  # An image this wide for its height, or up to STRIP_HEIGHT, is a strip.
_MAX_CROPS = 4
_LARGEST_SCALE = 2.5
_MIN_LIGHT_SKEW = 0.2  # Grey levels. An image of noise alone is not inverted.
_WEAKEST_ROW = 0.15  # Of the best row's score.

# Scans are searched on a grid of cells, 2 pixels high and 4 wide at scale 1. Sizes are in cells.
_CROP_ROWS = 40
_SPARE_ROWS = 10  # A crop may grow by this much at each end, so as not to cut through bands.
_LONGEST_BAND = 45
_MIN_CROP_COLUMNS = 40
_MARGIN_COLUMNS = 4


def read_style(source: ImageSource) -> np.ndarray:
    """The best strip of an image as uint8 [H,W]: the first of its `band_strips`, once `shrunk`."""
    return next(_strips(shrunk(read_grey(source))))


def shrunk(grey: np.ndarray) -> np.ndarray:
    """A fine scan reduced to about 600 pixels across, where bands have the size the model knows."""
    scale = band_scale(grey)
    return np.array(Image.fromarray(grey).reduce(round(scale))) if scale > _LARGEST_SCALE else grey


def band_strips(grey: np.ndarray) -> list[np.ndarray]:
    """The band crops of a scan, best first and at least one. A strip stays whole."""
    return list(_strips(grey))


def dark_on_light(grey: np.ndarray) -> np.ndarray:
    """The image, inverted if its bands are lighter than their background."""
    if np.median(grey[::4, ::4]) > 170:
        return grey
    cells = _cells(grey)[0]
    if not _is_strip(grey):
        cells = _middle(cells)
    # A running median follows edges and gradients, so that only ridges are left.
    reach = _CROP_ROWS // 2
    columns = np.pad(cells.T, ((0, 0), (reach, reach)), mode="edge")
    level = ndimage.median_filter(columns.ravel(), 2 * reach + 1).reshape(columns.shape)
    ridges = (columns - level)[:, reach:-reach]
    # A light streak across the lanes is a membrane's edge. Light bands leave gaps between them.
    ridges -= ndimage.grey_opening(ridges.clip(0), (_LONGEST_BAND // 2, 1))
    # Bands skew a column towards their own side. The root lets faint lanes outvote a bright ladder.
    skew = np.cbrt((ridges * ridges * ridges).mean(axis=1)).mean()
    return 255 - grey if skew > _MIN_LIGHT_SKEW else grey


def strip_boxes(grey: np.ndarray) -> Iterator[Box]:
    """Where to crop a dark-on-light image, best first and at least once."""
    height, width = grey.shape
    if _is_strip(grey):
        yield slice(0, height), slice(0, width)
        return
    cells, cell_height, cell_width = _cells(grey)
    for rows, columns in islice(_band_rows(cells), _MAX_CROPS):
        left, right = columns.start * cell_width, min(columns.stop * cell_width, width)
        top, bottom = rows.start * cell_height, min(rows.stop * cell_height, height)
        # A crop must itself count as a strip, or reading it again would crop it further.
        excess = max(0, bottom - top - max(STRIP_HEIGHT, int((right - left) / _STRIP_ASPECT)))
        yield slice(top + excess // 2, bottom - (excess + 1) // 2), slice(left, right)


def _strips(grey: np.ndarray) -> Iterator[np.ndarray]:
    scan = dark_on_light(grey)
    for box in strip_boxes(scan):
        yield scan if scan[box].shape == scan.shape else dark_on_light(scan[box].copy())


def _is_strip(grey: np.ndarray) -> bool:
    height, width = grey.shape
    return height <= STRIP_HEIGHT or width >= _STRIP_ASPECT * height


def _middle(cells: np.ndarray) -> np.ndarray:
    """The part of a scan that is membrane, however wide the surround."""
    height, width = cells.shape
    return cells[height // 5 : height - height // 5, width // 6 : width - width // 6]


def _cells(grey: np.ndarray) -> tuple[np.ndarray, int, int]:
    scale = detail_scale(grey.shape[1])
    cell_height, cell_width = round(2 * scale), round(4 * scale)
    cells = Image.fromarray(grey).reduce((cell_width, cell_height))
    return np.asarray(cells, np.float32), cell_height, cell_width


def _band_rows(cells: np.ndarray) -> Iterator[Box]:
    height, width = cells.shape
    off_membrane = _off_membrane(cells)
    evidence = _band_evidence(cells) * ~off_membrane
    # Membrane edges and labels lie near the scan's border, and bands seldom do.
    centrality = np.minimum(np.arange(height), np.arange(height)[::-1]) / (0.2 * height)
    score = ndimage.gaussian_filter1d(np.sqrt(evidence).sum(axis=1), 2) * centrality.clip(0, 1) ** 2
    weakest, found = _WEAKEST_ROW * score.max(), False
    while score.max() > weakest:
        row = int(score.argmax())
        score[max(0, row - _CROP_ROWS * 3 // 4) : row + _CROP_ROWS * 3 // 4] = 0
        rows = _between_bands(_window(row, _CROP_ROWS, 0, height), evidence)
        columns = _lane_columns(evidence[rows].max(axis=0), off_membrane[rows].max(axis=0))
        if columns is not None:
            found = True
            yield rows, columns
    if not found:
        yield _window(height // 2, _CROP_ROWS, 0, height), slice(width // 5, width - width // 5)


def _between_bands(rows: slice, evidence: np.ndarray) -> slice:
    """The rows, grown at each end to the nearest row that cuts through the least."""
    cut = ndimage.uniform_filter1d(evidence.sum(axis=1), 3)
    toll = 0.01 * cut[rows].max() * np.arange(_SPARE_ROWS + 1)
    upwards, downwards = cut[rows.start :: -1][: len(toll)], cut[rows.stop - 1 :][: len(toll)]
    up, down = (int((end + toll[: len(end)]).argmin()) for end in (upwards, downwards))
    return slice(rows.start - up, rows.stop + down)


def _band_evidence(cells: np.ndarray) -> np.ndarray:
    """The contrast of whatever is wider than a speck or pen stroke, and shorter than an edge."""
    contrast = ndimage.grey_opening(lane_background(cells, 0.5, 0.25) - cells, (1, 5))
    lines = ndimage.grey_opening(contrast, (1, _LONGEST_BAND)).clip(0)
    return (contrast - lines - 3).clip(0)


def _off_membrane(cells: np.ndarray) -> np.ndarray:
    """A white surround, and black areas too tall to be bands, both with a margin."""
    membrane = np.median(_middle(cells)[::2, ::2])
    white = (cells >= 250) & (membrane < 210)
    black = ndimage.minimum_filter1d(cells < 0.25 * membrane, odd(1.3 * _CROP_ROWS), axis=0)
    black = ndimage.maximum_filter1d(black, odd(1.3 * _CROP_ROWS), axis=0)
    return ndimage.maximum_filter(white | black, (7, 7))


def _lane_columns(evidence: np.ndarray, off_membrane: np.ndarray) -> slice | None:
    """The columns that hold the lanes, within the stretch of membrane that has most of them."""
    stretches = [
        stretch
        for (stretch,) in ndimage.find_objects(ndimage.label(~off_membrane)[0])
        if stretch.stop - stretch.start >= min(_MIN_CROP_COLUMNS, len(evidence))
        and evidence[stretch].any()
    ]
    if not stretches:
        return None
    stretch = max(stretches, key=lambda columns: evidence[columns].sum())
    inside = evidence[stretch]
    lanes = stretch.start + np.flatnonzero(inside >= 0.15 * np.percentile(inside[inside > 0], 80))
    size = max(_MIN_CROP_COLUMNS, int(lanes[-1] - lanes[0]) + 1 + 2 * _MARGIN_COLUMNS)
    return _window(int(lanes[0] + lanes[-1] + 1) // 2, size, stretch.start, stretch.stop)


def _window(centre: int, size: int, low: int, high: int) -> slice:
    start = max(low, min(centre - size // 2, high - size))
    return slice(start, min(start + size, high))
