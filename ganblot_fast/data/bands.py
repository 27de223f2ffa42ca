"""Tell bands from background in a dark-on-light image."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import ndimage

Box: TypeAlias = tuple[slice, slice]

STRIP_HEIGHT = 128
_REFERENCE_WIDTH = 600  # Sizes below are in pixels of a scan this wide, and grow with wider ones.
_THICKEST_BAND = 61
_THICKEST_LIGHT_MARK = 7
_WIDEST_SPECK = 9
_NARROWEST_BAND = 16
_WIDEST_LANE = 71
_MIN_CONTRAST = 8  # Grey levels.
_STRONG_CONTRAST = 60
_MIN_EDGE_SLOPE = (
    1.6  # Grey levels a pixel, and down to half for thin bands. A blotch fades more slowly.
)
_LEVEL_STEP = 2 ** (1 / 8)


def detail_scale(width: int) -> float:
    return max(1.0, width / _REFERENCE_WIDTH)


def band_scale(grey: np.ndarray) -> float:
    """As `detail_scale`, except that a long strip has more lanes, not larger ones."""
    return min(detail_scale(grey.shape[1]), max(1.0, len(grey) / STRIP_HEIGHT))


def odd(size: float) -> int:
    return int(size) | 1


def lane_background(grey: np.ndarray, y_scale: float, x_scale: float) -> np.ndarray:
    """Each column as it would be without bands. Lane traces and vertical edges stay in it."""
    without_light_marks = ndimage.grey_opening(grey, (odd(_THICKEST_LIGHT_MARK * y_scale), 1))
    background = ndimage.grey_closing(without_light_marks, (odd(_THICKEST_BAND * y_scale), 1))
    # A light ladder lifts its lane's background, and the gaps in it would pass for bands.
    return ndimage.grey_opening(background, (1, odd(_WIDEST_LANE * x_scale)))


def band_contrast(grey: np.ndarray) -> np.ndarray:
    """How many grey levels darker than its lane each pixel is, without grain and specks."""
    scale = band_scale(grey)
    smooth = ndimage.gaussian_filter(grey.astype(np.float32), (0.7 * scale, 1.5 * scale))
    smooth = ndimage.grey_closing(smooth, (1, odd(_WIDEST_SPECK * scale)))
    background = ndimage.uniform_filter1d(
        lane_background(smooth, scale, scale), odd(5 * scale), axis=1
    )
    # A lane that is dark from top to bottom has no background of its own to stand out from.
    contrast = np.maximum(background, 0.7 * np.median(background)) - smooth
    # Grain frays a faint band's outline, so faint parts are averaged further along their band.
    strength = ndimage.maximum_filter(contrast, (odd(3 * scale), odd(15 * scale)))
    faintness = (1.5 - strength / _STRONG_CONTRAST).clip(0, 1)
    averaged = ndimage.gaussian_filter1d(contrast, 3 * scale, axis=1)
    return contrast + faintness * (averaged - contrast)


def band_mask(grey: np.ndarray, contrast: np.ndarray | None = None) -> np.ndarray:
    """True where a pixel has at least half the peak contrast of the band that it belongs to.

    A caller that has the image's `band_contrast` may pass it.
    """
    scale, contrast = band_scale(grey), band_contrast(grey) if contrast is None else contrast
    grain = float(np.median(np.abs(grey - ndimage.uniform_filter(grey.astype(np.float32), 3))))
    floor = max(_MIN_CONTRAST, 3 * grain)
    slope = scale * ndimage.correlate1d(contrast, [-0.5, 0, 0.5], axis=0)
    mask = np.zeros(grey.shape, bool)
    for box, blob in blobs(_upper_halves(contrast, floor)):
        inside = np.where(blob, slope[box], 0)
        softer_edge = min(np.median(inside.max(axis=0)), np.median(-inside.min(axis=0)))
        if box[0].start == 0 or box[0].stop == len(grey):
            softer_edge = np.median(np.abs(inside).max(axis=0)) / 2
        least = _MIN_EDGE_SLOPE * np.clip(len(blob) / (10 * scale), 0.5, 1)
        if softer_edge >= least and _has_band_shape(box, blob, grey, scale):
            mask[box] |= blob
    outline = ndimage.gaussian_filter(mask.astype(np.float32), (0.5 * scale, 2 * scale))
    return outline > 0.5


def mask_iou(found: np.ndarray, mask: np.ndarray) -> float:
    """Intersection over union. Two empty masks agree."""
    union = np.count_nonzero(found | mask)
    return np.count_nonzero(found & mask) / union if union else 1.0


def blobs(mask: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
    """Each connected part of a mask: its box, and its pixels in that box."""
    labels, _ = ndimage.label(mask)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        yield box, labels[box] == label


def _upper_halves(contrast: np.ndarray, floor: float) -> np.ndarray:
    """The upper half of each peak over `floor`. Raising a level parts peaks from higher ones."""
    mask = np.zeros(contrast.shape, bool)
    level = rise = floor / 2
    highest = float(contrast.max())
    while level <= highest - rise:
        above = contrast > level
        labels, count = ndimage.label(above)
        owners, values = labels[above], contrast[above]
        peaks = np.zeros(count + 1, np.float32)
        np.maximum.at(peaks, owners, values)
        is_own = (peaks >= level + rise) & (peaks <= 2 * level * _LEVEL_STEP)
        # A band that rises from a smear, not from its lane, is cut halfway up that rise.
        cut = np.clip(2 * level - peaks / 2, peaks / 2, (peaks + level) / 2)
        mask[above] |= is_own[owners] & (values > cut[owners])
        level *= _LEVEL_STEP
    return ndimage.binary_fill_holes(mask)


def _has_band_shape(box: Box, blob: np.ndarray, grey: np.ndarray, scale: float) -> bool:
    rows, columns = box
    height, width = blob.shape
    at_top_or_bottom = rows.start == 0 or rows.stop == grey.shape[0]
    at_side = columns.start == 0 or columns.stop == grey.shape[1]
    is_speck = width < _NARROWEST_BAND * scale
    is_edge = at_top_or_bottom and (
        width > 0.6 * grey.shape[1] or (at_side and height > 0.9 * grey.shape[0])
    )
    is_pen_stroke = height > 0.5 * width and blob.mean() < 0.4
    return not (is_speck or is_edge or is_pen_stroke)
