"""`ganblot eval`: from a prepared folder to the cases, metrics.json and report.html."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.tables import write_csv
from ganblot_fast.evaluation.cases import GRID_KINDS, RESYNTHESIS, Cases
from ganblot_fast.evaluation.intervals import caution, mean_over_sources
from ganblot_fast.evaluation.lpips import Lpips
from ganblot_fast.evaluation.measures import MEASURES
from ganblot_fast.evaluation.pages import write_page
from ganblot_fast.evaluation.protocols import CASES_FOLDER, FLOOR, OURS, Benchmark, Generator
from ganblot_fast.evaluation.records import write_record
from ganblot_fast.evaluation.rivals import Rival
from ganblot_fast.evaluation.sheets import write_sheets
from ganblot_fast.evaluation.streams import check_distinct, grouped
from ganblot_fast.evaluation.unpaired import checked_sample
from ganblot_fast.model.devices import choose_device

FORMAT_VERSION = 1


def evaluate(
    model: Generator,
    data: Path,
    out: Path,
    split: str,
    compare: Mapping[str, Path],
    unpaired: Mapping[str, Path],
    seed: int,
    device: str | None,
) -> dict[str, Any]:
    """Write `out` whole or not at all, and return what metrics.json holds."""
    check_distinct([OURS, FLOOR, *compare, *unpaired])
    with staged_folder(out) as folder:
        cases = Cases(data, split)
        grid = [case for row in cases.grid for case in row]
        rivals = {name: Rival(path, cases.resyntheses(), grid) for name, path in compare.items()}
        unpaired_files = {name: checked_sample(path) for name, path in unpaired.items()}

        benchmark = Benchmark(model, rivals, Lpips(choose_device(device)), folder, seed)
        for name, files in unpaired_files.items():
            benchmark.run_unpaired(name, files)
        benchmark.run_grid(cases.grid)
        benchmark.run_resyntheses(cases)

        notes = caution(len(cases.sources))
        notes += [
            f"{name} has none of the grid's images, so it is left out of P1 and P2."
            for name, rival in rivals.items()
            if not rival.has_grid
        ]
        label = {"checkpoint_sha256": model.checkpoint_hash, "seed": seed}
        metrics = {**label, "split": split, "crops": cases.count}
        metrics |= {"sources": cases.sources, "notes": notes, "methods": _results(benchmark)}
        write_record(folder / "metrics.json", FORMAT_VERSION, metrics)
        write_csv(
            folder / CASES_FOLDER / "cases.csv",
            ({key: row[key] for key in grid[0].row()} for row in benchmark.methods[OURS].rows),
        )
        sheets = write_sheets(folder / "sheets", benchmark, cases.grid, label)
        write_page(folder / "report.html", "eval.html", measures=MEASURES, sheets=sheets, **metrics)
    return metrics


def headlines(metrics: Mapping[str, Any]) -> list[str]:
    """Our model's means, a line for each kind of case."""
    lines = []
    for kind, summary in metrics["methods"][OURS]["summary"].items():
        means = (f"{key} {value['mean']:{MEASURES[key].format}}" for key, value in summary.items())
        lines.append(f"{kind.replace('_', ' ')}: {', '.join(means)}")
    return lines


def _results(benchmark: Benchmark) -> dict[str, Any]:
    results = {}
    for name, method in benchmark.methods.items():
        _add_grey_drift([row for row in method.rows if row["kind"] != RESYNTHESIS])
        summary = {
            kind: _summarise(rows)
            for kind in (RESYNTHESIS, *GRID_KINDS)
            if (rows := [row for row in method.rows if row["kind"] == kind])
        }
        unpaired = method.image_set.distances(benchmark.real)
        results[name] = {"summary": summary, "unpaired": unpaired, "cases": method.rows}
    return results


def _add_grey_drift(grid_rows: Sequence[dict[str, Any]]) -> None:
    """How far each image's grey is from that of the same style under all masks."""
    for rows in grouped(grid_rows, itemgetter("style")):
        usual = np.mean([row["grey"] for row in rows])
        for row in rows:
            row["grey_drift"] = float(abs(row["grey"] - usual))


def _summarise(all_rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    summary = {}
    for key, measure in MEASURES.items():
        if rows := [row for row in all_rows if key in row]:
            values, worst = [row[key] for row in rows], min if measure.higher_is_better else max
            styles = grouped(rows, itemgetter("style"))
            style_means = [np.mean([row[key] for row in style]) for style in styles]
            summary[key] = {
                **mean_over_sources(values, [row["source"] for row in rows]),
                "worst": worst(values),
                "worst_style": float(worst(style_means)),
                "cases": len(rows),
            }
    return summary
