"""`ganblot detect report`: how well detectors tell a set's test tiles apart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.tables import write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.detection import results
from ganblot_fast.evaluation.detection.detectors import Detectors
from ganblot_fast.evaluation.detection.features import DETECTORS, Features
from ganblot_fast.evaluation.detection.plots import plot_detector
from ganblot_fast.evaluation.detection.score_files import Judgement, Scale, read_judgements
from ganblot_fast.evaluation.detection.tile_set import REAL, TEST, Row, TileSet
from ganblot_fast.evaluation.detection.tiles import ORIGINAL
from ganblot_fast.evaluation.intervals import caution
from ganblot_fast.evaluation.pages import write_page
from ganblot_fast.evaluation.records import write_record
from ganblot_fast.evaluation.streams import check_distinct
from ganblot_fast.progress import tracked

FORMAT_VERSION = 1
Judgements = dict[str, Judgement]


def report_detectors(
    folder: Path,
    out: Path,
    detectors_file: Path | None,
    seen: Mapping[str, Path],
    unseen: Mapping[str, Path],
    device: str | None,
) -> dict[str, Any]:
    """Write `out` whole or not at all, and return what metrics.json holds."""
    if not (detectors_file or seen or unseen):
        raise InputError("name a detector with --detectors, --seen or --unseen")
    check_distinct([*(DETECTORS if detectors_file else ()), *seen, *unseen])
    tile_set = TileSet.read(folder)
    rows, has_seen = tile_set.split(TEST), set(seen)
    with staged_folder(out) as staging:
        judged = {name: _read(table, tile_set) for name, table in {**seen, **unseen}.items()}
        if detectors_file:
            detectors = _load_for(rows, detectors_file, tile_set.control)
            tile_set.check_tiles(TEST)
            judged = _run(detectors, tile_set, Features(device)) | judged
            has_seen.update(DETECTORS if detectors.checkpoints else ())

        notes, by_detector, plots = _notes(tile_set), {}, {}
        for name, judgements in judged.items():
            notes += results.gaps(name, rows, judgements)
            conditions = results.judged_by_condition(rows, judgements).items()
            by_detector[name] = {
                "has_seen_generator": name in has_seen,
                "conditions": {c: results.results_of(some, judgements) for c, some in conditions},
            }
            outcomes = {c: results.outcomes_of(some, judgements) for c, some in conditions}
            if scored := {c: o for c, o in outcomes.items() if o and o.scores is not None}:
                plots[name] = plot_detector(scored)

        sources = sorted({row["source"] for row in rows})
        metrics: dict[str, Any] = {"control": tile_set.control, "sources": sources}
        metrics |= {"notes": notes, "detectors": by_detector}
        write_record(staging / "metrics.json", FORMAT_VERSION, metrics)
        write_csv(
            staging / "scores.csv",
            (
                {"detector": name, "file": row["file"], "label": row["label"], **judgement.row()}
                for name, judgements in judged.items()
                for row in rows
                if (judgement := judgements.get(row["file"]))
            ),
        )
        write_page(
            staging / "report.html", "detect.html", plots=plots, built_in=detectors_file, **metrics
        )
    return metrics


def headlines(metrics: Mapping[str, Any]) -> list[str]:
    lines = []
    for name, detector in metrics["detectors"].items():
        accuracies = [
            f"{condition} {result['balanced_accuracy']['mean']:.1%}"
            for condition, result in detector["conditions"].items()
            if "balanced_accuracy" in result
        ]
        lines += [f"{name}, balanced accuracy: {', '.join(accuracies)}"] if accuracies else []
    return lines


def _read(table: Path, tile_set: TileSet) -> Judgements:
    judgements = read_judgements(table, [row["file"] for row in tile_set.rows], Scale())
    if not any(row["file"] in judgements for row in tile_set.split(TEST)):
        raise InputError(f"{table}: has no result for an image in {tile_set.folder / TEST}")
    return judgements


def _load_for(rows: Sequence[Row], path: Path, control: str | None) -> Detectors:
    detectors = Detectors.load(path)
    if shared := {row["source"] for row in rows}.intersection(detectors.sources):
        raise InputError(f"{path}: was fitted on '{min(shared)}', which this set tests on")
    if detectors.control != control:
        raise InputError(f"{path}: a control's set and its detectors go only with each other")
    return detectors


def _run(detectors: Detectors, tile_set: TileSet, features: Features) -> dict[str, Judgements]:
    rows = tile_set.split(TEST)
    tiles = map(tile_set.tile, tracked(rows, "Tiles"))
    scores = expit(np.array(list(detectors.log_odds(tiles, features))))
    return {
        name: {row["file"]: Judgement(p, p >= 0.5) for row, p in zip(rows, column, strict=True)}
        for name, column in zip(DETECTORS, scores.T.tolist(), strict=True)
    }


def _notes(tile_set: TileSet) -> list[str]:
    real = [r for r in tile_set.split(TEST) if (r["label"], r["condition"]) == (REAL, ORIGINAL)]
    notes = caution(len({row["source"] for row in real}))
    if len(real) < 100:
        notes.append(f"With {len(real)} real tiles, 1% FPR allows no false positive at all.")
    if tile_set.control:
        notes.append(f"This is the {tile_set.control} control: every detector should be near 50%.")
    return notes
