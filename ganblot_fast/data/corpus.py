"""The layout of a prepared folder, and loading its samples."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ganblot_fast.data.images import read_all, read_grey, read_mask
from ganblot_fast.data.tables import read_numbered_rows
from ganblot_fast.errors import InputError

FORMAT_VERSION = 1
FORMAT_FILE = "corpus.json"
INDEX_FILE = "index.csv"
IMAGES_FOLDER = "images"
MASKS_FOLDER = "masks"
SPLITS = ("train", "validation", "test")
_KEEP = dict.fromkeys(("1", "1.0", "true", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "n"), False
)


@dataclass(frozen=True)
class Sample:
    name: str
    source: str
    image: np.ndarray  # uint8 [H,W], dark bands on light
    mask: np.ndarray  # bool [H,W]


def load_split(folder: str | Path, split: str) -> list[Sample]:
    """The kept samples of a split, sorted by name. The list is empty if it has none."""
    folder = Path(folder)
    if split not in SPLITS:
        raise InputError(f"unknown split '{split}': use {', '.join(SPLITS)}")
    rows = [row for row in kept_rows(folder) if row["split"].lower() == split]
    return read_all(lambda row: load_sample(folder, row), sorted(rows, key=lambda r: r["file"]))


def write_format(folder: Path) -> None:
    (folder / FORMAT_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION}) + "\n")


def _check_format(folder: Path) -> None:
    path = folder / FORMAT_FILE
    if not path.is_file():
        raise InputError(f"{folder}: not a folder made by 'ganblot prepare' (no {FORMAT_FILE})")
    try:
        version = int(json.loads(path.read_bytes())["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged; prepare the data again") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder}: has format version {version}, and this ganblot-fast reads up to "
            f"{FORMAT_VERSION}; upgrade it or prepare the data again"
        )


def kept_rows(folder: Path) -> list[dict[str, str]]:
    """The index rows of a prepared folder's kept crops."""
    _check_format(folder)
    index = folder / INDEX_FILE
    rows = read_numbered_rows(index, ("file", "keep", "split", "source"))
    first_lines: dict[str, int] = {}
    for line, row in rows.items():
        where = f"{index}, line {line}"
        if row["keep"].lower() not in _KEEP:
            raise InputError(f"{where}: keep is '{row['keep']}'; use 1 or 0, yes or no")
        if row["split"].lower() not in SPLITS:
            raise InputError(f"{where}: split is '{row['split']}'; use {', '.join(SPLITS)}")
        if first_lines.setdefault(row["file"], line) != line:
            raise InputError(f"{where}: {row['file']} is also on line {first_lines[row['file']]}")
    kept = {line: row for line, row in rows.items() if _KEEP[row["keep"].lower()]}
    first_of_source: dict[str, int] = {}
    for line, row in kept.items():
        first = first_of_source.setdefault(row["source"], line)
        if row["split"].lower() != kept[first]["split"].lower():
            raise InputError(
                f"{index}, lines {first} and {line}: source '{row['source']}' is in two splits, "
                "so a test would reward memory; give its crops one split, or different sources"
            )
    return list(kept.values())


def load_sample(folder: Path, row: dict[str, str]) -> Sample:
    image = read_grey(folder / IMAGES_FOLDER / row["file"])
    mask = read_mask_for(image, folder / MASKS_FOLDER / row["file"])
    return Sample(Path(row["file"]).stem, row["source"], image, mask)


def read_mask_for(image: np.ndarray, path: Path) -> np.ndarray:
    mask = read_mask(path)
    if mask.shape != image.shape:
        raise InputError(
            f"{path}: the mask is {mask.shape[1]}×{mask.shape[0]} "
            f"but its image is {image.shape[1]}×{image.shape[0]}"
        )
    return mask
