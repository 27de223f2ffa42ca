"""The label that every generated image carries in its metadata. Pixels carry no mark."""

import hashlib
import io
from collections.abc import Mapping
from functools import lru_cache
from itertools import starmap
from pathlib import Path

import numpy as np
from imagecodecs import PNG, png_encode
from PIL import Image, PngImagePlugin

SOURCE_TYPE = "trainedAlgorithmicMedia"
_NOTICE = (
    "Synthetic Western blot made by GAN-Blot as forensic test material. Not experimental data."
)
_XMP_KEY = "XML:com.adobe.xmp"
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"'
    f' Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/{SOURCE_TYPE}"/>'
    "</rdf:RDF></x:xmpmeta>"
)
_DETAILS = ("checkpoint_sha256", "seed", "mask", "style", "mask_sha256", "style_sha256")
_HEADER_BYTES = 33  # a PNG's signature and its first chunk, which the label must follow


def content_hash(values: np.ndarray) -> str:
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def read_label(path: Path) -> dict[str, str]:
    """The provenance that `save_labelled` wrote. Every value is empty for any other file."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            text = image.info
    except (OSError, ValueError, Image.DecompressionBombError):  # Reading its pixels says why.
        text = {}
    is_generated = SOURCE_TYPE in text.get(_XMP_KEY, "")
    details = {key: text.get(key, "") if is_generated else "" for key in _DETAILS}
    return {"digital_source_type": SOURCE_TYPE if is_generated else "", **details}


def save_labelled(
    path: str | Path, image: Image.Image | np.ndarray, details: Mapping[str, str]
) -> None:
    png = labelled_png(image, details)
    with open(path, "wb") as file:
        file.write(png)


def labelled_png(image: Image.Image | np.ndarray, details: Mapping[str, str]) -> bytes:
    """A PNG with the IPTC digital source type, a notice, and `details` as text chunks."""
    texts = {_XMP_KEY: _XMP, "Description": _NOTICE, "Software": "ganblot-fast", **details}
    png = plain_png(image)
    return b"".join([png[:_HEADER_BYTES], *starmap(_chunk, texts.items()), png[_HEADER_BYTES:]])


def plain_png(image: Image.Image | np.ndarray) -> bytes:
    pixels = np.ascontiguousarray(image)
    room = 2 * (pixels.nbytes + len(pixels)) + 256  # The codec's guess omits a byte for each row.
    # On grain, one filter and run lengths pack as tightly as any search, in a third of the time.
    return bytes(png_encode(pixels, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB, out=room))


@lru_cache(maxsize=1024)
def _chunk(key: str, text: str) -> bytes:
    info, chunk = PngImagePlugin.PngInfo(), io.BytesIO()
    add = info.add_itxt if key == _XMP_KEY else info.add_text
    add(key, text.encode(errors="backslashreplace").decode())  # File names may not be Unicode.
    PngImagePlugin.putchunk(chunk, *info.chunks[0][:2])
    return chunk.getvalue()
