"""Find image files, and read any image as 8-bit grey or as a band mask."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from PIL import Image
from scipy import ndimage

from ganblot_fast.data.decoding import IMAGER_SUFFIXES, check_header, decode, describe
from ganblot_fast.data.levels import colour_to_grey, eight_bit
from ganblot_fast.errors import InputError


class TensorLike(Protocol):
    def detach(self) -> Any: ...


ImageSource: TypeAlias = str | Path | Image.Image | np.ndarray | TensorLike
Source = TypeVar("Source")
Result = TypeVar("Result")

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff")
_UNREAD_SUFFIXES = (".gif", ".webp", ".heic", ".avif", ".jp2", ".pgm", ".ppm", ".psd")
MAX_FILES = 200_000
_MAX_LABEL = 32  # A mask whose values stay this low holds class numbers, not grey levels.
_SOFTEST_EDGE = 11  # Pixels.
_QUICKLY_READ_BYTES = 32 << 20
_HELD = 64
_SECONDS_WORTH_A_THREAD = 0.001  # Quicker reads only queue for Python's lock.
_log = logging.getLogger(__name__)


def find_images(path: str | Path) -> list[Path]:
    """The file itself, or the images anywhere under a folder, sorted, without hidden ones.

    An imager's own file counts as an image, so that reading names it with the other bad files,
    unless its export lies beside it.
    """
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    files = list(islice(_files_under(path, frozenset()), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{path}: over the limit of {MAX_FILES:,} files; name a smaller folder")
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    unread = [file for file in files if file.suffix.lower() in IMAGER_SUFFIXES]
    exported = {image.with_suffix("") for image in images} if unread else set()
    if skipped := sorted(str(file) for file in unread if file.with_suffix("") in exported):
        _log.warning("Reading the exports beside these imager files: %s", ", ".join(skipped))
    if others := sorted(file for file in files if file.suffix.lower() in _UNREAD_SUFFIXES):
        _log.warning("Images in other formats are skipped (%d), such as %s", len(others), others[0])
    images += [file for file in unread if file.with_suffix("") not in exported]
    if not images:
        raise InputError(f"{path}: no PNG, JPEG, BMP or TIFF image in this folder")
    images.sort()
    # A limit is refused at once. In a small folder, reading names the other bad files too.
    if sum(map(os.path.getsize, filter(os.path.isfile, images))) > _QUICKLY_READ_BYTES:
        read_all(check_header, images)
    return images


def read_all(reader: Callable[[Source], Result], sources: Sequence[Source]) -> list[Result]:
    return list(read_each(reader, sources))


def read_each(reader: Callable[[Source], Result], sources: Sequence[Source]) -> Iterator[Result]:
    """In order, a few at a time. Ends in one error that names every source that cannot be read."""

    def attempt(source: Source) -> Result | InputError:
        try:
            return reader(source)
        except InputError as error:
            return error

    problems = []
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        for start in range(0, len(sources), _HELD):
            first, rest = pool.submit(attempt, sources[start]), sources[start + 1 : start + _HELD]
            is_slow = wait([first], _SECONDS_WORTH_A_THREAD).not_done
            others = (pool.map if is_slow else map)(attempt, rest)
            for outcome in chain([first.result()], others):
                if isinstance(outcome, InputError):
                    problems.append(str(outcome))
                else:
                    yield outcome
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the queue.
    if problems:
        count = f"{len(problems)} images cannot be used: " if len(problems) > 1 else ""
        raise InputError(count + "; ".join(problems))


def read_grey(source: ImageSource) -> np.ndarray:
    """The image as uint8 [H,W]. Transparent parts are white."""
    pixels = decode(source)
    colour = eight_bit(_finite(pixels.colour, source))
    if pixels.opacity is not None:
        colour = np.rint(255 - (255 - colour) * pixels.opacity).astype(np.uint8)
    return np.array(colour[..., 0], order="C") if colour.shape[2] == 1 else colour_to_grey(colour)


def looks_like_mask(grey: np.ndarray) -> bool:
    """Whether it is 0 and 1, or else black or white and one shade far from that."""
    low, high = int(grey.min()), int(grey.max())
    is_stark = (low, high) == (0, 1) or (high - low > 64 and (low == 0 or high == 255))
    return is_stark and _is_two_level(grey - low)


def read_mask(source: ImageSource) -> np.ndarray:
    """The mask as bool [H,W]. Bands are what differs from the colour of most of the border."""
    pixels = decode(source)
    colour, index = _finite(pixels.colour, source), pixels.palette_index
    if colour.dtype == bool and not isinstance(source, str | Path | Image.Image):
        return np.asarray(colour.any(axis=2))
    if index is not None and _border_value(index) == 0 and np.ptp(colour, axis=2).any():
        return index != 0
    is_plain = colour.dtype.kind in "bu" and colour.shape[2] == 1 and pixels.opacity is None
    if is_plain and _is_two_level(colour):
        is_lit = colour[..., 0] > 0
        return ~is_lit if _border_value(is_lit) else is_lit
    if colour.dtype.kind in "ui" and _holds_labels(colour):
        colour = colour > 0
    levels = eight_bit(colour).astype(np.float32)
    if pixels.opacity is not None:
        levels = np.dstack([levels * pixels.opacity, 255 * pixels.opacity])
    distance = np.abs(levels - _border_value(levels)).max(axis=2)
    strongest = distance.max()
    found = distance > max(strongest / 4, 16)  # The floor ignores JPEG noise.
    if (distance[found] > strongest / 2).all():  # A clean mask has no edge to decide.
        return found
    if _is_photograph(levels, distance, found):
        raise InputError(
            f"{describe(source)}: has grain and shading, like a scan and not a mask "
            "(threshold it if it is a map of probabilities)"
        )
    # Bands may differ in colour, so an edge is halfway to its own.
    return found & (distance > ndimage.maximum_filter(distance, _SOFTEST_EDGE) / 2)


def _files_under(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Links to folders are followed, unless they lead back up."""
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    yield from _files_under(folder / entry.name, ancestors | {real})
                else:
                    yield folder / entry.name
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror})") from error


def _is_two_level(values: np.ndarray) -> bool:
    """Whether unsigned values are all 0 or one other level."""
    return np.count_nonzero(values) == np.count_nonzero(values == values.max())


def _is_photograph(levels: np.ndarray, distance: np.ndarray, found: np.ndarray) -> bool:
    """A blurred or JPEG mask is flat away from its bands, and a noisy one has solid bands."""
    is_far = ~ndimage.maximum_filter(found, _SOFTEST_EDGE + 6)[:, 1:]
    steps = np.diff(levels.clip(1, 254), axis=1)  # Dither on black or white is flat.
    is_grainy = np.count_nonzero(steps.any(axis=2) & is_far) > 0.1 * np.count_nonzero(is_far)
    return bool(is_grainy and np.mean(distance[found] > 0.75 * distance.max()) < 0.6)


def _holds_labels(values: np.ndarray) -> bool:
    """Whether the values number classes, or each band in turn, and are not grey levels."""
    highest = int(values.max())
    if highest <= _MAX_LABEL:
        return True
    if highest == 255 or len(np.unique(values)) != highest + 1:
        return False
    # A blurred mask also has every level, but not in flat patches.
    return bool((values[1:] == values[:-1])[values[1:] > 0].mean() > 0.5)


def _border_value(values: np.ndarray) -> np.ndarray:
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    return np.sort(border, axis=0)[(len(border) - 1) // 2]


def _finite(values: np.ndarray, source: ImageSource) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{describe(source)}: holds NaN or infinite values")
    return values
