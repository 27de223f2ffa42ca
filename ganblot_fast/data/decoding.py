"""Turn a file, PIL image, array or tensor into upright pixels at their full depth."""

import logging
from dataclasses import dataclass
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import png_decode
from PIL import ExifTags, Image, UnidentifiedImageError

from ganblot_fast.errors import InputError

MAX_PIXELS = 80_000_000
IMAGER_SUFFIXES = (".scn", ".mscn", ".sscn", ".smscn", ".1sc", ".sgd", ".gel", ".g2i")
_TIFF_BYTE_ORDERS = (b"II", b"MM")
_PNG_BIT_DEPTH_OFFSET = 24
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")

# Our own error names a damaged file. Without a handler, tifffile would print its guess too.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Pixels:
    colour: np.ndarray  # [H,W,1] or [H,W,3], in the source's own number type
    opacity: np.ndarray | None = None  # [H,W,1] from 0 to 1; None when opaque
    palette_index: np.ndarray | None = None  # [H,W]


class _TooLargeError(ValueError):
    pass


_NO_PIXELS = Pixels(np.empty((0, 0, 1)))


def decode(source: Any) -> Pixels:
    if not isinstance(source, str | Path | Image.Image):
        return _from_array(source)
    try:
        if isinstance(source, Image.Image):
            return _from_pillow(source)
        return _from_file(Path(source))
    except UnidentifiedImageError as error:
        raise InputError(f"{source}: not a PNG, JPEG, BMP or TIFF image") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{source}: over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Each codec has its own exceptions for a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"{describe(source)}: cannot be read ({cause})") from error


def check_header(path: Path) -> None:
    """Refuses an image that is too large, from its header. Other faults are left to `decode`."""
    try:
        _from_file(path, header_only=True)
    except (_TooLargeError, Image.DecompressionBombError):
        decode(path)  # which stops at the same place, with the full message
    except Exception:
        pass


def describe(source: Any) -> str:
    """What an error message calls this source."""
    if isinstance(source, str | Path):
        return str(source)
    return getattr(source, "filename", "") or f"the given {type(source).__name__}"


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _TooLargeError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels")


def _from_file(path: Path, header_only: bool = False) -> Pixels:
    if path.suffix.lower() in IMAGER_SUFFIXES:
        raise ValueError("an imager's own format: export it as TIFF, or move it away")
    with path.open("rb") as file:
        header = file.read(_PNG_BIT_DEPTH_OFFSET + 1)
        if header.startswith(_TIFF_BYTE_ORDERS):  # The content decides, since files get renamed.
            return _from_tiff(path, header_only)
        with Image.open(file, formats=("PNG", "JPEG", "BMP")) as image:
            _check_size(*image.size)
            if header_only:
                return _NO_PIXELS
            if image.format == "PNG" and image.mode in ("RGB", "RGBA") and header[-1] == 16:
                values = png_decode(path.read_bytes())  # Pillow would drop the low byte.
                return _split_alpha(_upright(values, _orientation(image)))
            return _from_pillow(image)


def _from_pillow(image: Image.Image) -> Pixels:
    _check_size(*image.size)
    image.load()
    orientation = _orientation(image)
    index = _upright(np.asarray(image), orientation) if image.mode == "P" else None
    has_clear_colour = image.mode in ("L", "RGB") and image.has_transparency_data
    if image.mode not in _PLAIN_MODES or has_clear_colour:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _split_alpha(_upright(np.asarray(image), orientation), index)


def _from_tiff(path: Path, header_only: bool) -> Pixels:
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    with tifffile.TiffFile(path) as tiff:
        # Some imagers put a thumbnail first.
        pages = (page.aspage() for page in tiff.pages)
        page = next((page for page in pages if not page.is_reduced), None)
        if page is None:
            raise ValueError("the TIFF is truncated or holds no image")
        _check_size(page.imagewidth, page.imagelength * page.imagedepth)
        if header_only:
            return _NO_PIXELS
        if max(map(add, page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise ValueError("the TIFF is truncated")
        if page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB):
            with Image.open(path) as image:
                return _from_pillow(image)
        planes = page.asarray(squeeze=False)[:, 0]
        values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        values = _upright(values, page.tags.valueof("Orientation", 1))
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            index = values[..., 0].astype(np.uint16)
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return Pixels(palette.astype(np.uint8)[index], palette_index=index)
    full = (1 << page.bitspersample) - 1 if values.dtype.kind == "u" else 1
    if 1 < full < 255:
        values, full = values * np.uint8(255 // full), 255
    if page.photometric == PHOTOMETRIC.SEPARATED:
        light = 1 - values / np.float32(full)
        return Pixels(light[..., :3] * light[..., 3:4])
    channels = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    colour, alpha = values[..., :channels], values[..., channels : channels + 1]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = ~colour if colour.dtype == bool else max(full, colour.max()) - colour
    if page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):  # Stored multiplied by its opacity.
        colour = (colour * (full / np.where(alpha, alpha, full))).clip(0, full).astype(colour.dtype)
    elif page.extrasamples[:1] != (EXTRASAMPLE.UNASSALPHA,):
        return Pixels(colour)
    return _split_alpha(np.dstack([colour, alpha]))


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
