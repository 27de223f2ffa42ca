"""Turn a folder of scans into a corpus of band crops and masks."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from ganblot_fast.data import corpus
from ganblot_fast.data.bands import band_contrast, band_mask
from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.images import find_images, looks_like_mask, read_each, read_grey
from ganblot_fast.data.mask_faults import mask_fault
from ganblot_fast.data.names import name_within, numbered_apart
from ganblot_fast.data.pairing import match_masks
from ganblot_fast.data.provenance import plain_png, read_label, save_labelled
from ganblot_fast.data.sheet import grid_sheet
from ganblot_fast.data.sources import assign_sources, assign_splits
from ganblot_fast.data.strips import band_strips, dark_on_light, shrunk, strip_boxes
from ganblot_fast.data.tables import write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.progress import tracked

_SHEET_ROWS = 12
_Labels: TypeAlias = Mapping[Path, Mapping[str, str]]  # Each scan's provenance.


class _Picture(NamedTuple):
    grey: np.ndarray
    mask: np.ndarray | None  # the user's
    fault: str


@dataclass(frozen=True)
class Crop:
    file: str
    scan: Path
    source: str
    image: np.ndarray
    mask: np.ndarray
    has_given_mask: bool
    rejection: str  # Empty for a crop that is kept.


@dataclass(frozen=True)
class Summary:
    scans: int
    given_masks: int
    kept: dict[str, int]  # Crops by split.
    rejected: int


def prepare_corpus(
    src: Path, out: Path, masks: Path | None = None, groups: Path | None = None
) -> Summary:
    """Write `out` whole, or raise InputError and leave nothing."""
    mask_files = find_images(masks) if masks else []
    not_scans = {mask.resolve() for mask in mask_files}
    scans = [scan for scan in _find_scans(src) if scan.resolve() not in not_scans]
    if not scans:
        raise InputError(f"{src}: holds only masks or prepared data; keep the scans apart")
    mask_of = match_masks(scans, mask_files)
    names = [name_within(scan, src) for scan in scans]
    sources = assign_sources(names, groups)

    with staged_folder(out) as folder:
        # Every bad file is named before any scan is cut.
        reading = read_each(lambda scan: _read(scan, mask_of.get(scan)), scans)
        pictures = list(tracked(reading, "Reading", len(scans)))
        cut_scans = tracked(read_each(_cut, pictures), "Cutting", len(scans))
        crops = _without_copies(
            Crop(f"{stem}_{number}.png", name, sources[name], image, mask, scan in mask_of, fault)
            for scan, name, stem, cuts in zip(scans, names, _stems(names), cut_scans, strict=True)
            for number, (image, mask, fault) in enumerate(cuts, start=1)
        )
        kept = [crop for crop in crops if not crop.rejection]
        splits = assign_splits(crop.source for crop in kept)
        labels = dict(zip(names, map(read_label, scans), strict=True))
        _write_crops(folder, crops, labels)
        write_csv(folder / corpus.INDEX_FILE, (_index_row(crop, splits) for crop in crops))
        _write_sheets(folder / "sheets", crops, labels)
        corpus.write_format(folder)
    counts = Counter(splits[crop.source] for crop in kept)
    by_split = {split: counts[split] for split in corpus.SPLITS}
    return Summary(len(scans), len(mask_of), by_split, len(crops) - len(kept))


def _find_scans(src: Path) -> list[Path]:
    """Without the crops, masks and sheets of a corpus that was prepared into `src` before."""
    files = find_images(src)
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(src)}
    prepared = {folder for folder in folders if (folder / corpus.FORMAT_FILE).is_file()}
    if src in prepared:
        raise InputError(f"{src}: is already prepared; give the folder of its scans")
    return [file for file in files if prepared.isdisjoint(file.parents)]


def _read(scan: Path, mask_file: Path | None) -> _Picture:
    grey = read_grey(scan)
    fault = "a mask, not a scan" if looks_like_mask(grey) else ""
    if mask_file is None:
        return _Picture(shrunk(grey), None, fault)
    mask = shrunk(corpus.read_mask_for(grey, mask_file) * np.uint8(255)) > 127
    return _Picture(shrunk(grey), mask, fault)


def _cut(picture: _Picture) -> list[tuple[np.ndarray, np.ndarray, str]]:
    """Each crop with its mask and any reason to reject it."""
    grey, mask, fault = picture
    if mask is None:
        crops = map(_thresholded, band_strips(grey))
        return [(strip, bands, fault or own_fault) for strip, bands, own_fault in crops]
    grey = dark_on_light(grey)
    # The user's mask, drawn as a clean blot, shows the rows better than the scan does.
    boxes = strip_boxes(np.where(mask, np.uint8(128), np.uint8(255)))
    return [(grey[box].copy(), mask[box].copy(), fault) for box in boxes]


def _thresholded(strip: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    contrast = band_contrast(strip)
    mask = band_mask(strip, contrast)
    return strip, mask, mask_fault(strip, mask, contrast)


def _without_copies(crops: Iterable[Crop]) -> list[Crop]:
    """Reject each copy, and join its source to the original's: they show the same membrane."""
    originals: dict[bytes, Crop] = {}
    joined: dict[str, str] = {}
    judged = []

    def final_source(crop: Crop) -> str:
        source = crop.source
        while source in joined:
            source = joined[source]
        return source

    for crop in crops:
        original = originals.setdefault(hashlib.sha256(crop.image.tobytes()).digest(), crop)
        # Blank crops are alike without being related.
        if crop.mask.any() and final_source(crop) != final_source(original):
            joined[final_source(crop)] = final_source(original)
        judged.append((crop, crop.rejection if original is crop else f"copy of {original.file}"))
    return [replace(crop, source=final_source(crop), rejection=note) for crop, note in judged]


def _stems(names: Sequence[Path]) -> list[str]:
    """A distinct stem for each scan, safe on any file system and in a spreadsheet."""
    safe = (re.sub(r"[^\w-]+", "_", name.stem).strip("_-")[:60] or "scan" for name in names)
    return list(numbered_apart(safe, str.casefold))


def _index_row(crop: Crop, splits: dict[str, str]) -> dict[str, object]:
    return {
        "file": crop.file,
        "keep": int(not crop.rejection),
        "split": splits.get(crop.source, "train"),
        "source": crop.source,
        "scan": crop.scan.as_posix(),
        "mask": "given" if crop.has_given_mask else "threshold",
        "note": crop.rejection,
    }


def _write_crops(folder: Path, crops: Sequence[Crop], labels: _Labels) -> None:
    images, masks = folder / corpus.IMAGES_FOLDER, folder / corpus.MASKS_FOLDER
    images.mkdir()
    masks.mkdir()
    for crop in crops:
        _save(images / crop.file, crop.image, [labels[crop.scan]])
        Image.fromarray(crop.mask).convert("L").save(masks / crop.file)


def _write_sheets(folder: Path, crops: Sequence[Crop], labels: _Labels) -> None:
    folder.mkdir()
    lines = [crops[start : start + 2] for start in range(0, len(crops), 2)]
    for number, start in enumerate(range(0, len(lines), _SHEET_ROWS), start=1):
        page = lines[start : start + _SHEET_ROWS]
        cells = [[cell for crop in line for cell in (crop.image, crop.mask)] for line in page]
        captions = [
            [text for crop in line for text in (crop.file, crop.rejection)] for line in page
        ]
        sheet = grid_sheet(cells, captions, max_cell=(480, 128))
        shown = [labels[crop.scan] for line in page for crop in line]
        _save(folder / f"sheet_{number:03}.png", np.asarray(sheet), shown)


def _save(path: Path, grey: np.ndarray, labels: Sequence[Mapping[str, str]]) -> None:
    """What is cut from a generated image keeps its label. Several keep what they have in common."""
    if generated := [set(label.items()) for label in labels if label["digital_source_type"]]:
        save_labelled(path, grey, dict(sorted(set.intersection(*generated))))
    else:
        path.write_bytes(plain_png(grey))
