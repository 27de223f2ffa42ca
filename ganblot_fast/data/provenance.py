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
_HEADER_BYTES = 33  # a PNG's signature and its first chunk, which the label must follow


def content_hash(values: np.ndarray) -> str:
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def save_labelled(
    path: str | Path, image: Image.Image | np.ndarray, details: Mapping[str, str]
) -> None:
    png = labelled_png(image, details)
    with open(path, "wb") as file:
        file.write(png)


def labelled_png(image: Image.Image | np.ndarray, details: Mapping[str, str]) -> bytes:
    """A PNG with the IPTC digital source type, a notice, and `details` as text chunks."""
    texts = {_XMP_KEY: _XMP, "Description": _NOTICE, "Software": "ganblot-fast", **details}
    # On grain, one filter and run lengths pack as tightly as any search, in a third of the time.
    png = png_encode(np.ascontiguousarray(image), strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB)
    return b"".join([png[:_HEADER_BYTES], *starmap(_chunk, texts.items()), png[_HEADER_BYTES:]])


@lru_cache(maxsize=1024)
def _chunk(key: str, text: str) -> bytes:
    info, chunk = PngImagePlugin.PngInfo(), io.BytesIO()
    add = info.add_itxt if key == _XMP_KEY else info.add_text
    add(key, text.encode(errors="backslashreplace").decode())  # File names may not be Unicode.
    PngImagePlugin.putchunk(chunk, *info.chunks[0][:2])
    return chunk.getvalue()
