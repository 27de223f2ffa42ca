"""A job with names: what its files are called, what its manifest says, and what identifies it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ganblot_fast.data.images import find_images
from ganblot_fast.data.layouts import Layouts
from ganblot_fast.data.names import name_within
from ganblot_fast.data.provenance import SOURCE_TYPE
from ganblot_fast.errors import InputError
from ganblot_fast.model.processes import Processes
from ganblot_fast.progress import tracked
from ganblot_fast.synthesis.ganblot import GanBlot
from ganblot_fast.synthesis.inputs import check_mask_size, input_path, read_masks, read_styles
from ganblot_fast.synthesis.job import Job
from ganblot_fast.synthesis.names import FileNames
from ganblot_fast.synthesis.pairs import count_pairs, draw_pairs
from ganblot_fast.synthesis.shelf import Shelf

FORMAT_VERSION = 1
_FEWEST_LAYOUTS, _MAX_LAYOUTS = 8, 2_000_000


@dataclass(frozen=True)
class Request:
    """What `ganblot synth` is asked for."""

    masks: Path | Layouts
    styles: Path | None = None
    seed: int = 0
    count: int | None = None  # of pairs
    layout_count: int | None = None


class Dataset:
    def __init__(self, model: GanBlot, request: Request, processes: Processes) -> None:
        """Reads and checks every input."""
        config, source, seed = model.engine.config, request.masks, request.seed
        if request.styles is None:
            styles = iter(model.style_codes.numpy())
            self.style_names = _numbered("style", len(model.style_codes))
        else:
            files, self.style_names = _files_and_names(input_path("styles", request.styles))
            styles = read_styles(files)
        if isinstance(source, Layouts):
            check_mask_size("drawn layouts", (source.height, source.width), config)
            self.mask_names = _numbered("layout", _layout_count(request, len(self.style_names)))
            masks = source.draw(len(self.mask_names), seed)
        else:
            files, self.mask_names = _files_and_names(input_path("masks", source))
            masks = read_masks(files, config)
        sizes = len(self.mask_names), len(self.style_names)
        self.count = count_pairs(*sizes, request.count)
        self.job = Job(
            Shelf(tracked(masks, "Masks", sizes[0], processes.rank == 0)),
            Shelf(tracked(styles, "Styles", sizes[1], processes.rank == 0)),
            draw_pairs(*sizes, self.count, seed),
            seed,
        )
        self.file_name = FileNames(self.mask_names, self.style_names)
        self.checkpoint_hash = model.checkpoint_hash

    def record(self) -> dict[str, Any]:
        """Equal for two data sets exactly when they have the same files."""
        job = self.job
        return {
            "format": FORMAT_VERSION,
            "checkpoint": self.checkpoint_hash,
            "seed": job.seed,
            "masks": _digest(zip(self.mask_names, job.masks.hashes, strict=True)),
            "styles": _digest(zip(self.style_names, job.styles.hashes, strict=True)),
            "count": self.count,
            "pairs": _digest(job.pairs),
        }

    def pairs(self) -> Iterator[tuple[int, int]]:
        return ((mask, style) for mask, styles in enumerate(self.job.pairs) for style in styles)

    def row(self, mask: int, style: int) -> dict[str, Any]:
        height, width = self.job.masks.shapes[mask]
        return {
            "file_name": self.file_name(mask, style),
            "mask": self.mask_names[mask],
            "style": self.style_names[style],
            "width": width,
            "height": height,
            "seed": self.job.seed,
            "digital_source_type": SOURCE_TYPE,
            "checkpoint_sha256": self.checkpoint_hash,
            "mask_sha256": self.job.masks.hashes[mask],
            "style_sha256": self.job.styles.hashes[style],
        }

    def label(self, mask: int, style: int) -> dict[str, str]:
        """What an image says of itself, wherever it is copied to."""
        row = self.row(mask, style)
        return {key: str(value) for key, value in row.items() if key != "file_name"}


def _layout_count(request: Request, styles: int) -> int:
    count = request.layout_count
    if count is None:
        count = max(_FEWEST_LAYOUTS, -(-(request.count or 0) // styles))
    if not 1 <= count <= _MAX_LAYOUTS:
        raise InputError(f"cannot draw {count:,} layouts: the limits are 1 and {_MAX_LAYOUTS:,}")
    return count


def _numbered(word: str, count: int) -> list[str]:
    return [f"{word}{number + 1}" for number in range(count)]


def _files_and_names(path: Path) -> tuple[list[Path], list[str]]:
    # Names are relative, so that shared images do not reveal the user's folders.
    files = find_images(path)
    names = (name_within(file, path).as_posix() for file in files)
    return files, [name.encode(errors="backslashreplace").decode() for name in names]


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()
