"""Turn a file, PIL image, array or tensor into upright pixels at their full depth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ganblot_fast.errors import InputError

MAX_PIXELS = 80_000_000
TIFF_SUFFIXES = (".tif", ".tiff")
_PNG_BIT_DEPTH_OFFSET = 24
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")


@dataclass(frozen=True)
class Pixels:
    colour: np.ndarray  # [H,W,1] or [H,W,3], in the source's own number type
    opacity: np.ndarray | None = None  # [H,W,1] from 0 to 1; None when opaque
    palette_index: np.ndarray | None = None  # [H,W]


def decode(source: Any) -> Pixels:
    if not isinstance(source, str | Path | Image.Image):
        return _from_array(source)
    try:
        if isinstance(source, Image.Image):
            return _from_pillow(source)
        path = Path(source)
        return _from_tiff(path) if path.suffix.lower() in TIFF_SUFFIXES else _from_file(path)
    except UnidentifiedImageError as error:
        raise InputError(f"{source}: not a PNG, JPEG, BMP or TIFF image") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{source}: over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Each codec has its own exceptions for a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"{describe(source)}: cannot be read ({cause})") from error


def describe(source: Any) -> str:
    """What an error message calls this source."""
    if isinstance(source, str | Path):
        return str(source)
    return getattr(source, "filename", "") or f"the given {type(source).__name__}"


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels")


def _from_file(path: Path) -> Pixels:
    with Image.open(path) as image:
        _check_size(*image.size)
        if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
            data = path.read_bytes()
            if data[_PNG_BIT_DEPTH_OFFSET] == 16:  # Pillow would drop the low byte.
                from imagecodecs import png_decode

                return _split_alpha(_upright(png_decode(data), _orientation(image)))
        return _from_pillow(image)


def _from_pillow(image: Image.Image) -> Pixels:
    _check_size(*image.size)
    image.load()
    orientation = _orientation(image)
    index = _upright(np.asarray(image), orientation) if image.mode == "P" else None
    if image.mode not in _PLAIN_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _split_alpha(_upright(np.asarray(image), orientation), index)


def _from_tiff(path: Path) -> Pixels:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise ValueError("the TIFF is truncated or holds no image")
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        values = page.asarray()
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, -1)
        values = _upright(values, page.tags.valueof("Orientation", 1))
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            index = values.astype(np.uint16)
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return Pixels(palette.astype(np.uint8)[index], palette_index=index)
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            light = 1 - values / np.float32(np.iinfo(values.dtype).max)
            return Pixels(light[..., :3] * light[..., 3:4])
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype.kind in "bu":
            values = ~values
        return _split_alpha(values)


def _from_array(source: Any) -> Pixels:
    if hasattr(source, "detach"):
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    values = np.asarray(source)
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = np.moveaxis(values, 0, -1)
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_picture or values.size == 0 or values.dtype.kind not in "buif":
        raise InputError(
            "an image must be a path, a PIL image or numbers shaped [H,W], [H,W,C] or [C,H,W] "
            f"with C up to 4, not {values.dtype} of shape {list(values.shape)}"
        )
    return _split_alpha(values)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


def _split_alpha(values: np.ndarray, palette_index: np.ndarray | None = None) -> Pixels:
    values = np.atleast_3d(values)
    if values.shape[2] not in (2, 4):
        return Pixels(values[..., :3], None, palette_index)
    alpha = values[..., -1:]
    opaque = max(float(alpha.max()), 1.0)
    opacity = None if alpha.min() == opaque else alpha.astype(np.float32) / opaque
    return Pixels(values[..., :-1], opacity, palette_index)
