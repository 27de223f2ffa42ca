"""Find image files, and read any image as 8-bit grey or as a band mask."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from PIL import Image

from ganblot_fast.data.decoding import TIFF_SUFFIXES, decode, describe
from ganblot_fast.errors import InputError


class TensorLike(Protocol):
    def detach(self) -> Any: ...


ImageSource: TypeAlias = str | Path | Image.Image | np.ndarray | TensorLike
Source = TypeVar("Source")
Result = TypeVar("Result")

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", *TIFF_SUFFIXES)
IMAGER_SUFFIXES = (".scn", ".mscn", ".1sc", ".sgd", ".gel")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MAX_LABEL = 32  # A mask whose values stay this low holds class numbers, not grey levels.


def find_images(path: str | Path) -> list[Path]:
    """The file itself, or the images anywhere under a folder, sorted, without hidden ones."""
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    files: list[Path] = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    images = sorted(file for file in files if file.suffix.lower() in IMAGE_SUFFIXES)
    if not images:
        raw = [file.name for file in files if file.suffix.lower() in IMAGER_SUFFIXES]
        hint = f" ({min(raw)} is in an imager's own format: export it as TIFF)" if raw else ""
        raise InputError(f"{path}: no PNG, JPEG, BMP or TIFF image in this folder{hint}")
    return images


def read_all(reader: Callable[[Source], Result], sources: Iterable[Source]) -> list[Result]:
    """Read in a thread pool, in order. One error names every source that cannot be read."""
    results, problems = [], []
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        for future in [pool.submit(reader, source) for source in sources]:
            try:
                results.append(future.result())
            except InputError as error:
                problems.append(str(error))
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the queue.
    if problems:
        count = f"{len(problems)} images cannot be used: " if len(problems) > 1 else ""
        raise InputError(count + "; ".join(problems))
    return results


def read_grey(source: ImageSource) -> np.ndarray:
    """The image as uint8 [H,W]. Transparent parts are white."""
    pixels = decode(source)
    colour = _eight_bit(_finite(pixels.colour, source))
    if pixels.opacity is not None:
        colour = np.rint(255 - (255 - colour) * pixels.opacity).astype(np.uint8)
    return np.array(colour[..., 0], order="C") if colour.shape[2] == 1 else _colour_to_grey(colour)


def read_mask(source: ImageSource) -> np.ndarray:
    """The mask as bool [H,W]. Bands are what differs from the colour of most of the border."""
    pixels = decode(source)
    colour, index = _finite(pixels.colour, source), pixels.palette_index
    if colour.dtype == bool and not isinstance(source, str | Path | Image.Image):
        return np.asarray(colour.any(axis=2))
    if index is not None and _border_value(index) == 0 and np.ptp(colour, axis=2).any():
        return index != 0
    if colour.dtype.kind in "ui" and colour.max() <= _MAX_LABEL:
        colour = colour > 0
    levels = _eight_bit(colour).astype(np.float32)
    if pixels.opacity is not None:
        levels = np.dstack([levels * pixels.opacity, 255 * pixels.opacity])
    distance = np.abs(levels - _border_value(levels)).max(axis=2)
    return distance > max(distance.max() / 2, 16)  # The floor ignores JPEG noise on a blank mask.


def _border_value(values: np.ndarray) -> np.ndarray:
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    return np.sort(border, axis=0)[(len(border) - 1) // 2]


def _finite(values: np.ndarray, source: ImageSource) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{describe(source)}: holds NaN or infinite values")
    return values


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """Scale to 0..255. Deep data that uses under half of its range is brightened to fill it."""
    if values.dtype == np.uint8:
        return values
    is_16_bit = values.dtype.kind == "u" and values.dtype.itemsize == 2
    levels = values.astype(np.float32)
    peak = float(levels.max())
    if -1.5 <= levels.min() < -0.05 and peak <= 1.5:  # A generator's range, -1 to 1.
        levels, white = levels + 1, 2.0
    elif is_16_bit or peak > 255:
        white = max(peak, 65535)
    else:
        white = 1 if peak <= 1.5 else 255
    levels *= 255 / white
    sample = levels.ravel()[:: max(1, levels.size // 200_000) | 1]
    was_eight_bit = np.abs(sample - np.rint(sample)).max() < 1e-3
    # Headroom above a high percentile, so that a hot pixel does not set the exposure.
    brightest = min(peak * 255 / white, 1.25 * float(np.percentile(sample, 99.9)))
    if not was_eight_bit and 0 < brightest < 128:
        levels *= 250 / brightest
    return np.rint(levels.clip(0, 255)).astype(np.uint8)


def _colour_to_grey(colour: np.ndarray) -> np.ndarray:
    red, green, blue = np.ascontiguousarray(np.moveaxis(colour, 2, 0))
    tinted = (red != green) | (green != blue)
    if not tinted.any():
        return green
    grey = np.rint(red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]).astype(np.uint8)
    # Imagers paint saturated pixels red. They belong to the band around them, dark or light.
    marks = red.astype(np.int16) - np.maximum(green, blue) > 60
    if marks.any() and np.mean(np.abs(red.astype(np.int16) - green) > 12) < 0.1:
        rim = (np.roll(marks, 1, axis=0) | np.roll(marks, -1, axis=0)) & ~marks
        in_light_bands = rim.any() and red[rim].mean() > np.median(grey[::4, ::4])
        grey[marks] = (red if in_light_bands else green)[marks]
    return grey
