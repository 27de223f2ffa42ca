"""A synthesis job: its decoded inputs, the names of its files, and its manifest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ganblot_fast.data.images import find_images, read_all
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.provenance import SOURCE_TYPE
from ganblot_fast.data.strips import read_style
from ganblot_fast.synthesis.ganblot import GanBlot
from ganblot_fast.synthesis.keys import content_hash

FORMAT_VERSION = 1
_LAYOUTS = 8
_STEM_BYTES = 110  # two of them fit in a file name


@dataclass(frozen=True)
class Job:
    masks: list[np.ndarray]
    strips: list[np.ndarray] | None  # None for the checkpoint's own styles
    mask_names: list[str]
    style_names: list[str]
    mask_hashes: list[str]
    style_hashes: list[str]
    seed: int
    checkpoint_hash: str

    @classmethod
    def read(cls, model: GanBlot, masks: Path | None, styles: Path | None, seed: int) -> "Job":
        if masks is None:
            pixels = draw_layouts(_LAYOUTS, seed=seed)
            mask_names = [f"layout{number + 1}" for number in range(_LAYOUTS)]
        else:
            files, mask_names = _files_and_names(masks)
            pixels = model.read_masks(files)
        if styles is None:
            strips = None
            style_names = [f"style{number + 1}" for number in range(len(model.style_codes))]
        else:
            files, style_names = _files_and_names(styles)
            strips = read_all(read_style, files)
        hashes = [content_hash(mask) for mask in pixels], model.style_hashes(strips)
        return cls(pixels, strips, mask_names, style_names, *hashes, seed, model.checkpoint_hash)

    def record(self) -> dict[str, Any]:
        """Equal for two jobs exactly when they write the same files."""
        return {
            "format": FORMAT_VERSION,
            "checkpoint_sha256": self.checkpoint_hash,
            "seed": self.seed,
            "masks": dict(zip(self.mask_names, self.mask_hashes, strict=True)),
            "styles": dict(zip(self.style_names, self.style_hashes, strict=True)),
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """A manifest row for each image, mask by mask."""
        style_stems = _stems(self.style_names)
        names = _distinct(
            f"{mask}__{style}" for mask in _stems(self.mask_names) for style in style_stems
        )
        for mask, name, mask_hash in zip(
            self.masks, self.mask_names, self.mask_hashes, strict=True
        ):
            for style, style_hash in zip(self.style_names, self.style_hashes, strict=True):
                yield {
                    "file_name": f"images/{next(names)}.png",
                    "mask": name,
                    "style": style,
                    "width": mask.shape[1],
                    "height": mask.shape[0],
                    "seed": self.seed,
                    "digital_source_type": SOURCE_TYPE,
                    "checkpoint_sha256": self.checkpoint_hash,
                    "mask_sha256": mask_hash,
                    "style_sha256": style_hash,
                }


def _files_and_names(path: Path) -> tuple[list[Path], list[str]]:
    # Names are relative, so that shared images do not reveal the user's folders.
    files = find_images(path)
    root = path if path.is_dir() else path.parent
    return files, [file.relative_to(root).as_posix() for file in files]


def _stems(names: Iterable[str]) -> list[str]:
    stems = (Path(name).stem.encode(errors="replace")[:_STEM_BYTES] for name in names)
    return list(_distinct(stem.decode(errors="ignore") for stem in stems))


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Number repeats. Case does not count, since it does not on many file systems."""
    last_number: dict[str, int] = {}
    for name in names:
        unique = name
        while unique.casefold() in last_number:
            last_number[name.casefold()] += 1
            unique = f"{name}-{last_number[name.casefold()]}"
        last_number[unique.casefold()] = 1
        yield unique
