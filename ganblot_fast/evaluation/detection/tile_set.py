"""The folder that `detect build` writes: tiles that look alike from outside, and their index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ganblot_fast.data.images import read_all, read_grey
from ganblot_fast.data.tables import read_numbered_rows, write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.blind import save_blind
from ganblot_fast.evaluation.detection.tiles import CONDITIONS, HEIGHT, ORIGINAL, WIDTH
from ganblot_fast.evaluation.records import read_record, write_record

FORMAT_VERSION = 1
TRAIN, TEST = "train", "test"
REAL, SYNTHETIC = "real", "synthetic"
_RECORD, _INDEX = "set.json", "index.csv"
_COLUMNS = ("file", "split", "condition", "label", "subset", "source", "checkpoint_sha256")

Row = dict[str, str]


@dataclass(frozen=True)
class TileSet:
    folder: Path
    control: str | None
    rows: list[Row]

    @classmethod
    def read(cls, folder: Path) -> "TileSet":
        record = read_record(folder / _RECORD, FORMAT_VERSION, "ganblot detect build")
        rows = read_numbered_rows(folder / _INDEX, _COLUMNS)
        allowed = {"split": (TRAIN, TEST), "label": (REAL, SYNTHETIC), "condition": CONDITIONS}
        for line, row in rows.items():
            for column, values in allowed.items():
                if row[column] not in values:
                    raise InputError(
                        f"{folder / _INDEX}, line {line}: {column} is '{row[column]}'; "
                        f"use {', '.join(values)}"
                    )
        check_splits(list(rows.values()))
        return cls(folder, record.get("control"), list(rows.values()))

    def split(self, name: str) -> list[Row]:
        return [row for row in self.rows if row["split"] == name]

    def tile(self, row: Row) -> np.ndarray:
        tile = read_grey(self.folder / row["file"])
        if tile.shape != (HEIGHT, WIDTH):
            raise InputError(f"{self.folder / row['file']}: is not a tile of {WIDTH}×{HEIGHT}")
        return tile

    def check_tiles(self, split: str) -> None:
        """One error names every tile that cannot be used."""
        read_all(lambda row: self.tile(row).shape, self.split(split))


def check_splits(rows: Sequence[Row]) -> None:
    sources = []
    for split in (TRAIN, TEST):
        inside = [row for row in rows if row["split"] == split]
        for label in {REAL, SYNTHETIC} - {row["label"] for row in inside}:
            raise InputError(
                f"no {label} image is left for the {split} split. Each class needs images of at "
                f"least {WIDTH}×{HEIGHT}, from sources (for styles too) on both sides"
            )
        sources.append({row["source"] for row in inside})
    if shared := sources[0] & sources[1]:
        raise InputError(f"the source '{min(shared)}' is in both training and test; choose one")


def write_set(
    folder: Path, tiles: Sequence[tuple[Row, np.ndarray]], control: str | None, seed: int
) -> None:
    """`tiles` come shuffled, so that neither a file's name nor its date tells its class."""

    def write_tiles() -> Iterator[Row]:
        for number, (row, tile) in enumerate(tiles, start=1):
            for condition in CONDITIONS if row["split"] == TEST else [ORIGINAL]:
                file = f"{row['split']}/{condition}/{number:06}_{condition}.png"
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                save_blind(folder / file, CONDITIONS[condition](tile))
                yield {"file": file, "condition": condition, **row}

    write_csv(folder / _INDEX, write_tiles())
    write_record(folder / _RECORD, FORMAT_VERSION, {"control": control, "seed": seed})
