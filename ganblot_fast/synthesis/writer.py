"""Write the images, tables and sheet that a data set's folder still lacks."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, starmap
from pathlib import Path

import torch

from ganblot_fast.data.images import read_grey
from ganblot_fast.data.provenance import save_labelled
from ganblot_fast.data.tables import write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.model.processes import Processes
from ganblot_fast.ops import cpu_backend, dispatch
from ganblot_fast.progress import tracked
from ganblot_fast.synthesis.dataset import Dataset, Request
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.ganblot import GanBlot
from ganblot_fast.synthesis.job import Job, Turn, pairs_in
from ganblot_fast.synthesis.output import Output
from ganblot_fast.synthesis.renderer import Blot
from ganblot_fast.synthesis.sample_sheet import SampleSheet
from ganblot_fast.synthesis.teams import TEAMS, in_teams

_MANIFEST, _SHEET = "manifest.csv", "sheet.png"
_METADATA = "metadata.jsonl"  # Hugging Face's `imagefolder` takes its samples from this file
_FEWEST_TURNS_FOR_TEAMS = 6  # since one team may be left with the last
_GPU_BACKLOG = 2  # turns waiting to be encoded


def write_dataset(
    model: GanBlot, request: Request, out: Path, processes: Processes | None = None
) -> Dataset:
    """Every process writes its share of the images, and the first one the rest."""
    processes = processes or Processes()
    for source in (request.masks, request.styles):
        if isinstance(source, Path) and source.resolve() in out.resolve().parents:
            raise InputError(f"{out}: is inside {source}, so its images would be read as inputs")
    output = Output(out, processes)
    dataset = Dataset(model, request, processes)
    sheet = SampleSheet(dataset)
    with output.claimed(dataset.record()):
        for blot in _write_images(model, dataset, output, processes):
            sheet.offer(*blot)
        processes.barrier()
        if processes.rank == 0:
            _write_summaries(dataset, sheet, output)
    return dataset


def _write_images(
    model: GanBlot, dataset: Dataset, output: Output, processes: Processes
) -> Iterator[Blot]:
    def save(blots: list[Blot]) -> list[Blot]:
        for mask, style, image in blots:
            name, label = dataset.file_name(mask, style), dataset.label(mask, style)
            if not output.has(name):
                output.add(name, partial(save_labelled, image=image, details=label))
        return blots

    renderer = model.renderer(dataset.job, processes)
    unfinished = [
        turn
        for turn in renderer.turns
        if not all(map(output.has, starmap(dataset.file_name, pairs_in(turn))))
    ]
    # On a CPU, encoding takes turns with the engine: a core taken from its threads stalls them all.
    backlog = 0 if model.engine.device.type == "cpu" else _GPU_BACKLOG
    total = sum(len(pairs_in(turn)) for turn in unfinished)

    def write(*turns: Turn) -> Iterator[Blot]:
        return _in_threads(save, renderer.render(turns), backlog)

    saved: Iterator[Blot]
    if _suits_teams(model.engine, dataset.job, len(renderer.turns)):
        with_codes = map(renderer.with_codes, unfinished)
        saved = chain.from_iterable(in_teams(lambda turn: list(write(turn)), with_codes))
    else:
        saved = write(*unfinished)
    name = "Images" if processes.count == 1 else f"Images (1 of {processes.count})"
    return tracked(saved, name, total, processes.rank == 0)


def _suits_teams(engine: Engine, job: Job, turns: int) -> bool:
    """Many small masks: they spend the most time in Python, and their buffers are small."""
    return (
        # A forced backend holds only in the caller's thread.
        dispatch.select(torch.empty(0, device=engine.device)) is cpu_backend
        and torch.get_num_threads() % TEAMS == 0
        and turns >= _FEWEST_TURNS_FOR_TEAMS
        and engine.masks_at_once(max(map(math.prod, job.masks.shapes))) >= TEAMS
    )


def _in_threads(
    save: Callable[[list[Blot]], list[Blot]], turns: Iterable[list[Blot]], backlog: int
) -> Iterator[Blot]:
    threads = torch.get_num_threads()
    saves: deque[Future[list[Blot]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for blots in turns:
            saves.extend(pool.submit(save, blots[first::threads]) for first in range(threads))
            while len(saves) > backlog * threads:
                yield from saves.popleft().result()
        for last in saves:
            yield from last.result()


def _write_summaries(dataset: Dataset, sheet: SampleSheet, output: Output) -> None:
    def write_metadata(path: str) -> None:
        with open(path, "w", encoding="ascii") as file:
            file.writelines(json.dumps(dataset.row(*pair)) + "\n" for pair in dataset.pairs())

    def write_sheet(path: str) -> None:
        picture = sheet.draw(lambda name: read_grey(output.path / name))
        label = {"checkpoint_sha256": dataset.checkpoint_hash, "seed": str(dataset.job.seed)}
        save_labelled(path, picture, {**label, "inputs": _MANIFEST})

    def write_manifest(path: str) -> None:
        write_csv(path, starmap(dataset.row, dataset.pairs()))

    # The manifest comes last, so a folder that has one is complete.
    writers = {_METADATA: write_metadata, _SHEET: write_sheet, _MANIFEST: write_manifest}
    for name, write in writers.items():
        if not output.has(name):
            output.add(name, write)
