"""A training run, from a prepared folder to a checkpoint."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rich.progress import MofNCompleteColumn, Progress

from ganblot_fast.data.corpus import INDEX_FILE, Sample, load_split
from ganblot_fast.data.folders import staged_folder
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import load_checkpoint
from ganblot_fast.model.config import PRESETS, Config
from ganblot_fast.model.devices import choose_device
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.training.initial import new_synthesizer
from ganblot_fast.training.run_folder import CHECKPOINT_FILE, write_settings, write_snapshot
from ganblot_fast.training.settings import WINDOW_UNIT, Settings
from ganblot_fast.training.step import Trainer
from ganblot_fast.training.styles import build_pool, choose_showcase
from ganblot_fast.training.texture import TextureEncoder
from ganblot_fast.training.windows import WindowSampler

_SHOWN_LOSSES = ("discriminator", "reconstruction", "band", "histogram")


def train_model(
    data: Path,
    out: Path,
    settings: Settings,
    preset: str | None = None,
    init: Path | None = None,
    device: str | torch.device | None = None,
) -> int:
    """Train into the new folder `out`. Return the steps done, which Ctrl-C cuts short."""
    device = choose_device(device)
    start = load_checkpoint(init).synthesizer if init else None
    config = _choose_config(preset, start)
    corpus = _load_corpus(data)
    rng = np.random.default_rng(settings.seed)
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), expand=False)

    with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
        with staged_folder(out) as folder:
            style_encoder = StyleEncoder(config).to(device)
            texture_encoder = TextureEncoder().to(device)
            # A short run would never draw most of the variants.
            variants = min(settings.variants, settings.steps * settings.batch)
            with progress:
                task = progress.add_task("Encoding styles", total=len(corpus) + variants)
                advance = partial(progress.advance, task)
                pool = build_pool(corpus, variants, style_encoder, rng, advance)
            progress.remove_task(task)
            torch.manual_seed(settings.seed)
            synthesizer = (start or new_synthesizer(config, pool.codes)).to(device)
            trainer = Trainer(synthesizer, style_encoder, texture_encoder, settings)
            shown = choose_showcase(corpus, synthesizer.mapping.standardise(pool.codes))
            styles, codes = [corpus[n].image for n in shown], pool.codes[shown]

            def save(folder: Path) -> None:
                write_snapshot(folder, trainer.averaged, styles, codes, trainer.steps_done)

            write_settings(folder, settings, data=data, preset=config.name, init=init)
            save(folder)

        sampler = WindowSampler(pool, settings.crop_size, rng)
        try:
            with progress:
                _run_steps(trainer, sampler, partial(save, out), progress)
        except FloatingPointError as error:
            raise InputError(f"{error}; {out / CHECKPOINT_FILE} is the last good one") from error
    return trainer.steps_done


def _run_steps(
    trainer: Trainer, sampler: WindowSampler, save: Callable[[], None], progress: Progress
) -> None:
    settings = trainer.settings
    task = progress.add_task("Training", total=settings.steps)
    recent: dict[str, float] = {}
    with _deferred_interrupt() as interrupted:
        finished = False
        while not finished:
            terms = trainer.step(*sampler.draw(settings.batch))
            recent = {n: 0.95 * recent.get(n, terms[n]) + 0.05 * terms[n] for n in _SHOWN_LOSSES}
            summary = " ".join(f"{name[:4]} {value:.3f}" for name, value in recent.items())
            progress.update(task, advance=1, description=summary)
            finished = trainer.steps_done == settings.steps or interrupted.is_set()
            if finished or trainer.steps_done % settings.save_interval == 0:
                save()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, so that it cannot land in the middle of an update or a save."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


def _choose_config(preset: str | None, start: Synthesizer | None) -> Config:
    if preset is not None and preset not in PRESETS:
        raise InputError(f"unknown preset '{preset}': use {' or '.join(PRESETS)}")
    if start is None:
        return PRESETS[preset or "small"]
    if preset not in (None, start.config.name):
        raise InputError(f"the checkpoint to start from is '{start.config.name}', not '{preset}'")
    return start.config


def _load_corpus(data: Path) -> list[Sample]:
    corpus = load_split(data, "train")
    if not any(strip.mask.any() for strip in corpus):
        raise InputError(f"{data / INDEX_FILE}: no kept crop in the train split has a band")
    if small := [strip.name for strip in corpus if min(strip.image.shape) < WINDOW_UNIT]:
        raise InputError(
            f"{data / INDEX_FILE}: set keep to 0 for the crops under {WINDOW_UNIT} pixels "
            f"high or wide: {', '.join(small)}"
        )
    return corpus
