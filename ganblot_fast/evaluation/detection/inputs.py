"""Find each input image's source, and so its side of the split."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ganblot_fast.data.corpus import FORMAT_FILE, MASKS_FOLDER, kept_rows
from ganblot_fast.data.images import read_mask
from ganblot_fast.data.names import name_within
from ganblot_fast.data.provenance import content_hash, read_label
from ganblot_fast.data.sources import assign_sources, assign_splits
from ganblot_fast.data.strips import read_style
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.detection.tile_set import REAL, SYNTHETIC, TEST, TRAIN, Row
from ganblot_fast.evaluation.detection.tiles import strips_of
from ganblot_fast.evaluation.folders import images_in, read_real
from ganblot_fast.progress import tracked


@dataclass(frozen=True)
class Input:
    path: Path
    row: Row  # For the set's index.


class Inputs:
    """Real folders go in first, since a synthetic image takes the source of its style."""

    def __init__(self) -> None:
        self.images: list[Input] = []
        self.left_out: Counter[str] = Counter()
        self.unchecked: Counter[str] = Counter()  # Synthetic images of unknown style, by subset.
        self._sides: dict[str, str] = {}
        self._styles: dict[str, str] = {}  # Sources, by the hash of a real crop.
        self._masks: dict[str, str] = {}
        self._rejected: set[str] = set()

    def add_real(self, folders: Mapping[str, Path]) -> None:
        # Prepared folders first: their splits are the ones that a generator was trained on.
        for subset in sorted(folders, key=lambda name: not (folders[name] / FORMAT_FILE).is_file()):
            folder = folders[subset]
            if (folder / FORMAT_FILE).is_file():
                sources = dict(self._prepared(folder))
            else:
                sources = self._by_folder(folder, images_in(folder))
            for path, source in tracked(sources.items(), "Real images"):
                hashes = [content_hash(strip) for strip in _as_styles(read_real(path))]
                if any(crop in self._styles for crop in hashes):
                    self.left_out["that are copies of other real ones"] += 1
                    continue
                self._styles |= dict.fromkeys(hashes, source)
                self._add(path, folder, REAL, subset, source)

    def add_synthetic(self, subset: str, folder: Path, files: list[Path], held_out: bool) -> None:
        labels = {path: read_label(path) for path in files}
        foreign = [path for path, label in labels.items() if not label["checkpoint_sha256"]]
        sources = self._by_folder(folder, foreign, held_out) if foreign else {}
        for path, source in sources.items():
            del labels[path]
            self.unchecked[subset] += 1
            self._add_on_its_side(path, folder, subset, source, held_out)
        for path, label in labels.items():
            style, mask = label["style_sha256"], label["mask_sha256"]
            if style not in self._styles and style not in self._rejected:
                raise InputError(
                    f"{path}: its style is none of the real images, so its source is unknown. "
                    "Make it with 'ganblot synth --styles' from images that --real holds"
                )
            source = self._styles.get(style, "")
            if style not in self._styles or (mask in self._rejected and mask not in self._masks):
                self.left_out["made from a crop that is not kept"] += 1
            elif self._sides[self._masks.get(mask, source)] != self._sides[source]:
                self.left_out["with mask and style on different sides of the split"] += 1
            else:
                self._add_on_its_side(path, folder, subset, source, held_out)

    def _prepared(self, folder: Path) -> Iterator[tuple[Path, str]]:
        kept = {row["file"]: row for row in kept_rows(folder)}
        for path in images_in(folder):
            mask = content_hash(read_mask(folder / MASKS_FOLDER / path.name))
            if path.name not in kept:
                self._rejected |= {mask, content_hash(read_style(path))}
                continue
            source, side = kept[path.name]["source"], _side(kept[path.name]["split"])
            if self._sides.setdefault(source, side) != side:
                raise InputError(f"{folder}: '{source}' is both in training and held out")
            self._masks[mask] = source
            yield path, source

    def _by_folder(
        self, folder: Path, files: list[Path], held_out: bool = False
    ) -> dict[Path, str]:
        """Sources and splits as `prepare` gives them. A source that has a side keeps it."""
        names = {path: name_within(path, folder) for path in files}
        sources = assign_sources(list(names.values()), None)
        for source, split in assign_splits(sources.values()).items():
            self._sides.setdefault(source, TEST if held_out else _side(split))
        return {path: sources[name] for path, name in names.items()}

    def _add_on_its_side(
        self, path: Path, folder: Path, subset: str, source: str, held_out: bool
    ) -> None:
        if held_out and self._sides[source] == TRAIN:
            self.left_out["that are held out but have a training source's style"] += 1
        else:
            self._add(path, folder, SYNTHETIC, subset, source)

    def _add(self, path: Path, folder: Path, label: str, subset: str, source: str) -> None:
        row = {"split": self._sides[source], "label": label, "subset": subset, "source": source}
        row |= {"origin": name_within(path, folder).as_posix(), "origin_class": label}
        self.images.append(Input(path, row | read_label(path)))


def _as_styles(grey: np.ndarray) -> list[np.ndarray]:
    """What `synth` sees when given this image, or one of its prepared crops."""
    return [read_style(grey), *map(read_style, strips_of(grey))]


def _side(split: str) -> str:
    """Detectors are fitted without a validation split, so it joins the test."""
    return TRAIN if split.lower() == TRAIN else TEST
