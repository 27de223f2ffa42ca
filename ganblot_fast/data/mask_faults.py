"""Judge whether a thresholded mask is fit to train on."""

import numpy as np
from scipy import ndimage

from ganblot_fast.data.bands import blobs

_MAX_COVERAGE = 0.4
_MIN_TIDY_SHARE = 0.65  # Of a mask's area, in solid blobs shaped like bands.
_MAX_EDGE_WIDTH = 14  # Pixels in which a band fades at its steepest rate.
_WIDEST_STROKE = 7
_INK_CONTRAST = 100  # Grey levels.
_MAX_INK = 0.002  # Of the crop.
_MAX_UNEXPLAINED = 0.3  # Area as dark as the bands but far from them, over the mask's area.


def mask_fault(grey: np.ndarray, mask: np.ndarray, contrast: np.ndarray) -> str:
    """Why the mask is unfit for a crop with this `band_contrast`, or "" if it is fit."""
    if not mask.any():
        return "no band found"
    if mask.mean() > _MAX_COVERAGE:
        return "mask covers too much"
    strokes = ndimage.black_tophat(grey, (1, _WIDEST_STROKE)) > _INK_CONTRAST
    if np.count_nonzero(strokes & ~mask) > _MAX_INK * grey.size:
        return "writing or many specks"
    if _tidy_area(mask, contrast) < _MIN_TIDY_SHARE * mask.sum():
        return "blotches, not bands"
    unexplained = (contrast > np.median(contrast[mask])) & ~ndimage.maximum_filter(mask, 9)
    return (
        "dark marks outside the mask" if unexplained.sum() > _MAX_UNEXPLAINED * mask.sum() else ""
    )


def _tidy_area(mask: np.ndarray, contrast: np.ndarray) -> int:
    area = 0
    for box, blob in blobs(mask):
        height, width = blob.shape
        is_whole = box[0].start > 0 and box[0].stop < len(mask)
        is_flat = width > (0.9 if is_whole else 2.5) * height
        steepest = np.median(np.abs(np.diff(contrast[box], axis=0)).max(axis=0, initial=0))
        is_sharp = height < 8 or _MAX_EDGE_WIDTH * steepest > contrast[box].max()
        if is_flat and is_sharp and blob.mean() > 0.65:
            area += int(blob.sum())
    return area
