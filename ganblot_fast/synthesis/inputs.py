"""Decode any number of masks and styles, holding few at a time."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from ganblot_fast.data import corpus
from ganblot_fast.data.decoding import describe
from ganblot_fast.data.images import (
    ImageSource,
    find_images,
    looks_like_mask,
    read_each,
    read_grey,
    read_mask,
)
from ganblot_fast.data.strips import read_style
from ganblot_fast.errors import InputError
from ganblot_fast.model.config import Config
from ganblot_fast.ops.noise import MAX_SIDE

_MAX_FEATURES = 1 << 29  # values in the finest layer: 2 GiB
_log = logging.getLogger(__name__)


def input_path(name: str, path: Path) -> Path:
    """Where the "masks" or the "styles" are. A prepared folder holds both, and sheets too."""
    if not (path / corpus.FORMAT_FILE).is_file():
        return path
    return path / (corpus.MASKS_FOLDER if name == "masks" else corpus.IMAGES_FOLDER)


def listed(name: str, images: Any) -> list[ImageSource]:
    """The images of a folder, a stack or a list, or the one image."""
    if isinstance(images, str | Path):
        return list(find_images(input_path(name, Path(images))))
    if isinstance(images, np.ndarray | Tensor):
        has_channels_last = images.ndim == 3 and images.shape[2] <= 4
        if images.ndim <= 2 or has_channels_last:
            return [images]
    if isinstance(images, Image.Image):
        return [images]
    if not isinstance(images, Iterable):
        raise TypeError(f"{name} must be images or paths, not {type(images).__name__}")
    if sources := list(images):
        return sources
    raise InputError(f"{name} is empty")


def padded_shape(shape: Sequence[int], config: Config) -> tuple[int, int]:
    height, width = (side + -side % config.stride for side in shape)
    return height, width


def check_mask_size(name: str, shape: Sequence[int], config: Config) -> None:
    most = _MAX_FEATURES // config.widths[-1]
    height, width = padded_shape(shape, config)
    if height * width > most or max(height, width) > MAX_SIDE:
        raise InputError(
            f"{name}: a mask of {shape[1]}×{shape[0]} is over this "
            f"model's limit of {most:,} pixels and {MAX_SIDE:,} a side"
        )


def read_masks(sources: Sequence[ImageSource], config: Config) -> Iterator[np.ndarray]:
    def read(source: ImageSource) -> np.ndarray:
        mask = read_mask(source)
        check_mask_size(describe(source), mask.shape, config)
        return mask

    return read_each(read, sources)


def read_styles(sources: Sequence[ImageSource]) -> Iterator[np.ndarray]:
    masklike = []

    def read(source: ImageSource) -> np.ndarray:
        grey = read_grey(source)
        if isinstance(source, str | Path) and looks_like_mask(grey):
            masklike.append(str(source))
        return read_style(grey)

    yield from read_each(read, sources)
    if masklike:
        _log.warning("Some styles look like masks (%d), such as %s", len(masklike), min(masklike))
