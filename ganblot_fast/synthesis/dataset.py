"""Write a job's images, manifest and sheet."""

import json
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.provenance import save_labelled
from ganblot_fast.data.sheet import grid_sheet
from ganblot_fast.data.tables import write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.synthesis.ganblot import GanBlot
from ganblot_fast.synthesis.job import Job

_RECORD, _MANIFEST, _SHEET = "job.json", "manifest.csv", "sheet.png"
_SHEET_SAMPLE = 8  # masks, and styles
_SHEET_CELL = (256, 128)
_GPU_BACKLOG = 256  # images waiting to be encoded


def write_dataset(model: GanBlot, job: Job, out: Path) -> bool:
    """Write `out` whole or not at all. Returns False if it held all of this job already.

    No existing file is ever replaced: the same job only gains the files that it lacks.
    """
    if not (out / _RECORD).is_file():
        with staged_folder(out) as folder:
            _write(model, job, folder)
        return True
    if (out / _RECORD).read_bytes() != _record(job):
        raise InputError(
            f"{out}: holds a job with other masks, styles, seed or checkpoint; choose another"
        )
    names = [_MANIFEST, _SHEET, *(row["file_name"] for row in job.rows())]
    if missing := [name for name in names if not (out / name).exists()]:
        with TemporaryDirectory(prefix=".partial-", dir=out) as scratch:
            _write(model, job, Path(scratch))
            (out / "images").mkdir(exist_ok=True)
            for name in missing:
                Path(scratch, name).rename(out / name)
    return bool(missing)


def _record(job: Job) -> bytes:
    return json.dumps(job.record(), indent=1).encode()


def _write(model: GanBlot, job: Job, folder: Path) -> None:
    def save(row: dict[str, Any], image: np.ndarray) -> None:
        label = {key: str(value) for key, value in row.items() if key != "file_name"}
        save_labelled(folder / row["file_name"], image, label)

    (folder / "images").mkdir()
    masks, styles = _sample(len(job.masks)), _sample(len(job.style_names))
    cells = [[None, *(job.strips[style] if job.strips else None for style in styles)]]
    rows, console = job.rows(), Console(stderr=True)
    rendered = track(
        model.render(job.masks, job.strips, job.seed),
        "Masks",
        len(job.masks),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    # On a CPU, encoding takes turns with the engine: a core taken from its threads stalls them all.
    backlog = 0 if model.engine.device.type == "cpu" else _GPU_BACKLOG
    saves: deque[Future[None]] = deque()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for mask, images in enumerate(rendered):
            saves.extend(pool.submit(save, next(rows), image) for image in images)
            while len(saves) > (backlog if mask + 1 < len(job.masks) else 0):
                saves.popleft().result()
            if mask in masks:
                cells.append([job.masks[mask], *images[styles]])

    captions = [["", *(Path(job.style_names[style]).stem for style in styles)]]
    captions += [[Path(job.mask_names[mask]).stem] for mask in masks]
    label = {"checkpoint_sha256": job.checkpoint_hash, "seed": str(job.seed), "inputs": _MANIFEST}
    save_labelled(folder / _SHEET, grid_sheet(cells, captions, _SHEET_CELL), label)
    write_csv(folder / _MANIFEST, job.rows())
    (folder / _RECORD).write_bytes(_record(job))


def _sample(count: int) -> list[int]:
    shown = min(count, _SHEET_SAMPLE)
    return [index * count // shown for index in range(shown)]
