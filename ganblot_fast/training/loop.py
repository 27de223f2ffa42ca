"""A training run, from a prepared folder to a checkpoint."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from rich.progress import Progress
from torch import Tensor, distributed

from ganblot_fast.data.corpus import INDEX_FILE, Sample, load_split
from ganblot_fast.data.folders import locked
from ganblot_fast.data.sheet import spread
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import CHECKPOINT_FILE, load_checkpoint, save_checkpoint
from ganblot_fast.model.config import PRESETS, Config
from ganblot_fast.model.devices import choose_device
from ganblot_fast.model.processes import Processes, joined
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.progress import progress_bar
from ganblot_fast.training import run_folder
from ganblot_fast.training.batches import Batches
from ganblot_fast.training.initial import new_synthesizer
from ganblot_fast.training.monitor import (
    MOST_VALIDATION_STRIPS,
    Monitor,
    check_tensorboard,
    validate,
)
from ganblot_fast.training.settings import WINDOW_UNIT, Settings
from ganblot_fast.training.step import Trainer
from ganblot_fast.training.styles import StylePool, choose_showcase
from ganblot_fast.training.texture import TextureEncoder

_SHOWN_LOSSES = ("discriminator", "reconstruction", "band", "histogram")


def train_model(
    data: Path,
    out: Path,
    settings: Settings,
    preset: str | None = None,
    init: Path | None = None,
    device: str | torch.device | None = None,
) -> int:
    """Train into `out`, or resume the run there. Return the steps done."""
    check_tensorboard()
    device = choose_device(device)
    stored = run_folder.read_settings(out)
    # A run that has begun no longer needs the checkpoint that it began from.
    start = load_checkpoint(init).synthesizer if init and not stored else None
    own_config = Config.from_json(stored["config"]) if stored else start.config if start else None
    config = _choose_config(preset, own_config)
    corpus, held_out = _load_corpus(data), load_split(data, "validation")
    sources = {"data": data, "init": init or (stored and stored.get("init"))}
    description = run_folder.describe(settings, corpus, **sources, config=asdict(config))
    if stored:
        run_folder.check_same_run(out, stored, description)

    with ExitStack() as stack:
        processes = stack.enter_context(joined(device))
        encoders = StyleEncoder(config).to(device), TextureEncoder().to(device)
        progress = stack.enter_context(progress_bar(processes.rank == 0))
        run = _Run(out, corpus, settings, processes, progress)
        if processes.rank == 0:
            stack.enter_context(locked(out))
            if stored := run_folder.read_settings(out):  # another command may have come first
                run_folder.check_same_run(out, stored, description)
            else:
                run_folder.write_settings(out, description)
                run.begin(config, start, *encoders)
        processes.barrier()
        run.resume(config, *encoders)
        stack.callback(run.trainer.close)
        if (done := run.trainer.steps_done) > settings.steps:
            raise InputError(
                f"{out}: has {done} steps already, over the {settings.steps} asked for"
            )
        if processes.rank == 0:
            run_folder.write_settings(out, description)
        try:
            run.train(spread(held_out, MOST_VALIDATION_STRIPS))
        except FloatingPointError as error:
            where = f"at step {run.trainer.steps_done}; {out / CHECKPOINT_FILE}"
            raise InputError(f"{error} {where} is the last good one") from error
    return run.trainer.steps_done


class _Run:
    trainer: Trainer

    def __init__(
        self,
        out: Path,
        corpus: list[Sample],
        settings: Settings,
        processes: Processes,
        progress: Progress,
    ) -> None:
        self.out, self.corpus, self.settings = out, corpus, settings
        self.processes, self.progress = processes, progress
        self.showcase = choose_showcase(corpus)
        self.pool = StylePool(corpus, settings.copies, settings.seed)

    def begin(
        self, config: Config, start: Synthesizer | None, styles: StyleEncoder, vgg: TextureEncoder
    ) -> None:
        """Write the state at step 0, so that every process and every run starts by resuming."""
        task, batches = self.progress.add_task("Encoding styles", total=len(self.pool.images)), []
        for batch in styles.encode_strips(self.pool.images):
            batches.append(batch.cpu())
            self.progress.advance(task, len(batch))
        self.progress.remove_task(task)
        codes = torch.cat(batches)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            trainer = Trainer(start or new_synthesizer(config, codes), styles, vgg, self.settings)
        run_folder.write_state(self.out, trainer, codes)

    def resume(self, config: Config, styles: StyleEncoder, vgg: TextureEncoder) -> None:
        with torch.random.fork_rng(devices=[]):
            synthesizer = Synthesizer(config).to(styles.mean.device)
            self.trainer = Trainer(synthesizer, styles, vgg, self.settings)
        self.pool.codes = run_folder.read_state(self.out, self.trainer)
        self.processes.barrier()  # before the first process replaces the state

    def train(self, held_out: list[Sample]) -> None:
        trainer, settings, done = self.trainer, self.settings, self.trainer.steps_done
        task = self.progress.add_task("Training", total=settings.steps, completed=done)
        batches = Batches(self.pool, settings, self.processes.rank).starting_at(done)
        with ExitStack() as stack:
            stack.enter_context(closing(batches))
            interrupted = stack.enter_context(_deferred_signals())
            monitor = None
            if self.processes.rank == 0:
                monitor = stack.enter_context(closing(Monitor(self.out, done)))
                codes = trainer.style_encoder.encode_strips([strip.image for strip in held_out])
                validation = held_out, [code.cpu() for batch in codes for code in batch]
                self._publish(monitor, *validation)
            stops = False
            while trainer.steps_done < settings.steps and not stops:
                batch, reference = next(batches)
                needs_grams = trainer.due().texture
                grams = self.pool.grams(reference, trainer.texture_encoder) if needs_grams else ()
                terms, stops = self._agree(trainer.step(batch, grams), interrupted.is_set())
                if not all(map(math.isfinite, terms.values())):
                    raise FloatingPointError("the loss is not finite")
                if monitor is None:
                    continue
                done = trainer.steps_done
                monitor.add_losses(done, terms)
                shown = (
                    f"{n[:4]} {v:.3f}" for n, v in monitor.losses.items() if n in _SHOWN_LOSSES
                )
                self.progress.update(task, completed=done, description=" ".join(shown))
                if stops or done == settings.steps or done % settings.save_interval == 0:
                    run_folder.write_state(self.out, trainer, self.pool.codes)
                    self._publish(monitor, *validation)

    def _agree(self, terms: dict[str, Tensor], stops: bool) -> tuple[dict[str, float], bool]:
        """The mean losses of all processes, and whether any of them was told to stop."""
        values = torch.stack(list(terms.values()))
        if self.processes.count > 1:
            values = torch.cat([values, values.new_full((1,), stops)]) / self.processes.count
            distributed.all_reduce(values)
            stops = bool(values[-1])
        return dict(zip(terms, values.tolist(), strict=False)), stops

    def _publish(self, monitor: Monitor, held_out: list[Sample], codes: list[Tensor]) -> None:
        """Replace the checkpoint for synthesis, and show what it makes."""
        averaged, step = self.trainer.averaged, self.trainer.steps_done
        shown = self.showcase
        save_checkpoint(self.out / CHECKPOINT_FILE, averaged, self.pool.codes[shown], step)
        saved = load_checkpoint(self.out / CHECKPOINT_FILE)
        metrics = validate(saved, held_out, codes) if held_out else {}
        monitor.add_checkpoint(step, saved, [self.corpus[n].image for n in shown], metrics)


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that they cannot land within an update or a save."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, lambda *_: interrupted.set()) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _choose_config(preset: str | None, given: Config | None) -> Config:
    if preset is not None and preset not in PRESETS:
        raise InputError(f"unknown preset '{preset}': use {' or '.join(PRESETS)}")
    if given and preset not in (None, given.name):
        raise InputError(f"the model to go on from is '{given.name}', not '{preset}'")
    return given or PRESETS[preset or "small"]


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
