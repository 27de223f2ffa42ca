"""`ganblot detect fit` and `score`: from folders to a detectors file or a table of scores."""

from collections.abc import Iterator
from itertools import groupby, tee
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from ganblot_fast.data.images import read_grey
from ganblot_fast.data.names import name_within
from ganblot_fast.data.sheet import spread
from ganblot_fast.data.tables import write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.detection.detectors import Detectors
from ganblot_fast.evaluation.detection.features import DETECTORS, Features
from ganblot_fast.evaluation.detection.tile_set import TRAIN, TileSet
from ganblot_fast.evaluation.detection.tiles import cut_tiles, mirrored_to_fit, strips_of
from ganblot_fast.evaluation.folders import images_in, staged_file
from ganblot_fast.progress import tracked

_MOST_TILES = 16  # Of one image.


def fit_detectors(folder: Path, out: Path, device: str | None) -> Detectors:
    tile_set = TileSet.read(folder)
    with staged_file(out) as file:
        tile_set.check_tiles(TRAIN)
        detectors = Detectors.fit(tile_set, Features(device))
        detectors.save(file)
    return detectors


def score_folder(folder: Path, detectors_file: Path, out: Path, device: str | None) -> list[str]:
    """Write a row for each image. Returns why some could not be read; their scores are empty."""
    detectors, files = Detectors.load(detectors_file), images_in(folder)
    problems: dict[Path, str] = {}

    def tiles() -> Iterator[tuple[Path, np.ndarray]]:
        for path in tracked(files, "Images"):
            try:
                strips = [mirrored_to_fit(strip) for strip in strips_of(read_grey(path))]
            except InputError as error:
                problems[path] = str(error)
                continue
            for tile in spread([tile for s in strips for tile in cut_tiles(s)], _MOST_TILES):
                yield path, tile

    def row(path: Path, scores: Any, note: str = "") -> dict[str, Any]:
        named = dict(zip(DETECTORS, scores, strict=True))
        return {"file": name_within(path, folder).as_posix(), **named, "note": note}

    def rows() -> Iterator[dict[str, Any]]:
        owners, pixels = tee(tiles())
        log_odds = detectors.log_odds(map(itemgetter(1), pixels), Features(device))
        by_tile = zip(map(itemgetter(0), owners), log_odds, strict=True)
        for path, group in groupby(by_tile, itemgetter(0)):
            yield row(path, expit(np.mean([values for _, values in group], axis=0)).tolist())
        for path in problems:
            yield row(path, [""] * len(DETECTORS), "cannot be read")

    with staged_file(out) as file:
        write_csv(file, rows())
    return list(problems.values())
