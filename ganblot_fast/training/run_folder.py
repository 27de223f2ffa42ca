"""A run's folder: what it was started with, and the state from which it resumes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ganblot_fast.data.corpus import Sample
from ganblot_fast.data.folders import check_unused
from ganblot_fast.data.provenance import content_hash
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import CHECKPOINT_FILE
from ganblot_fast.model.config import Config
from ganblot_fast.model.tensor_files import reading, write_tensors, write_whole
from ganblot_fast.training.settings import Settings
from ganblot_fast.training.step import Trainer

FORMAT_VERSION = 1
STATE_FILE = "state.safetensors"
SETTINGS_FILE = "settings.json"
_MAY_CHANGE = ("format", "data", "steps", "save_interval", "cuda_graph", "mixed_precision")
_PARTS = (
    *("synthesizer", "averaged", "segmentor", "discriminator"),
    *("joint_optimiser", "discriminator_optimiser"),
)


def describe(settings: Settings, corpus: Sequence[Sample], **sources: object) -> dict[str, Any]:
    hashes = (content_hash(pixels) for strip in corpus for pixels in (strip.image, strip.mask))
    digest = hashlib.sha256("".join(hashes).encode())
    facts = {"format": FORMAT_VERSION, **sources, "data_sha256": digest.hexdigest()}
    return json.loads(json.dumps(facts | asdict(settings), default=str))


def read_settings(folder: Path) -> dict[str, Any] | None:
    """Those of the run that can be resumed here, or None for a new one. Refuses other folders."""
    path = folder / SETTINGS_FILE
    if not path.is_file():
        check_unused(folder)
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT_VERSION:
            raise InputError(f"{path}: format {stored['format']} needs a newer ganblot-fast")
        Config.from_json(stored["config"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged, or not a run's settings") from error
    if (folder / STATE_FILE).exists():
        return stored
    if (folder / CHECKPOINT_FILE).exists():
        raise InputError(f"{folder}: cannot resume without {STATE_FILE}; choose another folder")
    return None


def check_same_run(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    differences = [
        "other training data"
        if name == "data_sha256"
        else f"{name.replace('_', ' ')} {stored.get(name)}, not {value}"
        for name, value in wanted.items()
        if name not in _MAY_CHANGE and stored.get(name) != value
    ]
    if differences:
        raise InputError(
            f"{folder}: holds a run with {'; '.join(differences)}. Resume it as it was started, "
            f"or train into another folder with --init {folder / CHECKPOINT_FILE}"
        )


def write_settings(folder: Path, description: dict[str, Any]) -> None:
    write_whole(folder / SETTINGS_FILE, f"{json.dumps(description, indent=2)}\n".encode())


def write_state(folder: Path, trainer: Trainer, codes: Tensor) -> None:
    """The seed and the step's number are the whole random state: batches derive from them."""
    tensors = {
        f"{part}/{name}": tensor
        for part in _PARTS
        for name, tensor in getattr(trainer, part).state_dict().items()
    }
    header = {"format": FORMAT_VERSION, "step": trainer.steps_done}
    write_tensors(folder / STATE_FILE, tensors | {"codes": codes}, header)


def read_state(folder: Path, trainer: Trainer) -> Tensor:
    """Restore the trainer, and return the pool's codes."""
    with reading(folder / STATE_FILE, FORMAT_VERSION) as (tensors, header), torch.no_grad():
        for part in _PARTS:
            own = {n.split("/")[1]: t for n, t in tensors.items() if n.startswith(f"{part}/")}
            getattr(trainer, part).load_state_dict(own)
        trainer.steps_done = header["step"]
        return tensors["codes"].clone()
