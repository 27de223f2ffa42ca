"""The cases of protocols P1 to P3, and the folder that hands them to other methods."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ganblot_fast.data import corpus
from ganblot_fast.data.corpus import Sample, kept_rows
from ganblot_fast.data.images import read_all
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.sheet import spread
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.lpips import check_size

RESYNTHESIS, REAL_MASKS, DRAWN_LAYOUTS, EMPTY_MASKS = (
    "resynthesis",
    "real_masks",
    "drawn_layouts",
    "empty_masks",
)
GRID_KINDS = (REAL_MASKS, DRAWN_LAYOUTS, EMPTY_MASKS)
_GRID_SIDE = 12  # The most real masks, and the most styles.
_EMPTY_SIZES = ((64, 256), (80, 500), (256, 256))


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    mask_name: str
    mask: np.ndarray
    style: Sample  # In a resynthesis, also the target.

    def row(self) -> dict[str, str]:
        return {
            "case": self.name,
            "kind": self.kind,
            "mask": self.mask_name,
            "style": self.style.name,
            "source": self.style.source,
        }

    def write(self, folder: Path) -> None:
        images = {"masks": self.mask * np.uint8(255), "styles": self.style.image}
        if self.kind == RESYNTHESIS:
            images["targets"] = self.style.image
        for role, image in images.items():
            (folder / role).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / role / f"{self.name}.png", compress_level=1)


class Cases:
    """A split's cases. Its crops are read when they are needed, so that memory stays flat."""

    def __init__(self, data: Path, split: str) -> None:
        rows = [row for row in kept_rows(data) if row["split"].lower() == split]
        if not rows:
            raise InputError(f"{data}: the {split} split has no crops")
        self._data = data
        self._rows = sorted(rows, key=lambda row: (row["source"], row["file"]))
        read_all(self._check, self._rows)
        self.count = len(rows)
        self.sources = sorted({row["source"] for row in rows})
        self.grid = _grid([self._load(row) for row in spread(self._rows, _GRID_SIDE)])

    def resyntheses(self) -> Iterator[Case]:
        for number, row in enumerate(self._rows, start=1):
            sample = self._load(row)
            yield Case(f"p3_{number:04}", RESYNTHESIS, sample.name, sample.mask, sample)

    def _load(self, row: dict[str, str]) -> Sample:
        return corpus.load_sample(self._data, row)

    def _check(self, row: dict[str, str]) -> None:
        advice = f"set its keep to 0 in {self._data / corpus.INDEX_FILE}"
        check_size(row["file"], self._load(row).image, advice)


def _grid(samples: list[Sample]) -> list[list[Case]]:
    """A row for each mask and a column for each style. P1 reads the columns, and P2 the rows."""
    layouts = draw_layouts(8) + draw_layouts(4, 256, 256, seed=1)
    masks = [(REAL_MASKS, sample.name, sample.mask) for sample in samples if sample.mask.any()]
    masks += [(DRAWN_LAYOUTS, f"layout{n}", mask) for n, mask in enumerate(layouts, start=1)]
    masks += [(EMPTY_MASKS, f"empty{w}x{h}", np.zeros((h, w), bool)) for h, w in _EMPTY_SIZES]
    return [
        [
            Case(f"grid_m{row:02}_s{column:02}", kind, name, mask, style)
            for column, style in enumerate(samples, start=1)
        ]
        for row, (kind, name, mask) in enumerate(masks, start=1)
    ]
