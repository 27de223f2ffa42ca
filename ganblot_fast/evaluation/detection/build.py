"""`ganblot detect build`: a labelled set of tiles from real and synthetic folders."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random

import numpy as np

from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.images import read_grey
from ganblot_fast.evaluation.detection.inputs import Input, Inputs
from ganblot_fast.evaluation.detection.tile_set import (
    REAL,
    SYNTHETIC,
    TEST,
    TRAIN,
    Row,
    check_splits,
    write_set,
)
from ganblot_fast.evaluation.detection.tiles import HEIGHT, WIDTH, cut_tiles, strips_of
from ganblot_fast.evaluation.folders import images_in
from ganblot_fast.evaluation.streams import check_distinct, grouped
from ganblot_fast.progress import tracked

Tiles = list[tuple[Row, np.ndarray]]


def build_set(
    real: Mapping[str, Path],
    synthetic: Mapping[str, Path],
    held_out: Mapping[str, Path],
    out: Path,
    most_tiles: int,
    control: str | None,
    seed: int,
) -> list[str]:
    """Write `out` whole or not at all, and return a summary."""
    names = [*real, *synthetic, *held_out]
    check_distinct(names)
    random, inputs = Random(seed), Inputs()
    with staged_folder(out) as folder:
        generated = {**synthetic, **held_out}
        # Listed first, so that a wrong path is refused before any scan is read.
        files = {subset: images_in(path) for subset, path in generated.items()}
        inputs.add_real(real)
        for subset, path in generated.items():
            inputs.add_synthetic(subset, path, files[subset], subset in held_out)
        images = inputs.images
        if control == "real-vs-real":
            images = [image for image in images if image.row["label"] == REAL]

        by_image: list[Tiles] = []
        for group in grouped(images, lambda image: (image.row["subset"], image.row["split"])):
            by_image += _draw_tiles(group, most_tiles, random, inputs.left_out)
        if control:
            _relabel(by_image, control, random)
        tiles = [tile for image in by_image for tile in image]
        random.shuffle(tiles)
        rows = [row for row, _ in tiles]
        check_splits(rows)
        write_set(folder, tiles, control, seed)

    counts = Counter((row["subset"], row["split"]) for row in rows)
    return [
        *(
            f"{subset}: {counts[subset, TRAIN]} tiles to train on, {counts[subset, TEST]} to test"
            for subset in (sorted({row["subset"] for row in rows}) if control else names)
        ),
        *(f"Left out: {count} images {why}" for why, count in inputs.left_out.items()),
        *(
            f"{subset}: {count} images do not name their style, so their source is their subfolder"
            for subset, count in inputs.unchecked.items()
        ),
    ]


def _draw_tiles(
    images: Sequence[Input], most: int, random: Random, left_out: Counter[str]
) -> Iterator[Tiles]:
    """At most `most` tiles, from as many of the images as can be."""
    each = math.ceil(most / len(images))
    for image in tracked(random.sample(images, min(len(images), most)), "Tiles"):
        tiles = [tile for strip in strips_of(read_grey(image.path)) for tile in cut_tiles(strip)]
        if not tiles:
            left_out[f"whose crops are smaller than {WIDTH}×{HEIGHT}"] += 1
        elif chosen := random.sample(tiles, min(each, len(tiles), most)):
            most -= len(chosen)
            yield [(image.row, tile) for tile in chosen]


def _relabel(by_image: Sequence[Tiles], control: str, random: Random) -> None:
    """Deal labels by chance to whole images, so that a leak between splits would still show."""
    for rows in grouped([tiles[0][0] for tiles in by_image], lambda row: row["split"]):
        labels = [row["label"] for row in rows]
        if control == "real-vs-real":
            labels = [(REAL, SYNTHETIC)[index % 2] for index in range(len(rows))]
        random.shuffle(labels)
        for row, label in zip(rows, labels, strict=True):
            row |= {"label": label, "subset": f"called {label}"}
