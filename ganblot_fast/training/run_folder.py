"""What a run writes."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from torch import Tensor

from ganblot_fast.data.provenance import save_labelled
from ganblot_fast.model.checkpoint import load_checkpoint, save_checkpoint
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.training.samples import sample_sheet
from ganblot_fast.training.settings import Settings

FORMAT_VERSION = 1
CHECKPOINT_FILE = "model.safetensors"
SETTINGS_FILE = "settings.json"
SAMPLES_FOLDER = "samples"


def write_settings(folder: Path, settings: Settings, **sources: object) -> None:
    text = json.dumps(
        {"format": FORMAT_VERSION, **sources, **asdict(settings)}, indent=2, default=str
    )
    (folder / SETTINGS_FILE).write_text(text + "\n")


def write_snapshot(
    folder: Path, synthesizer: Synthesizer, styles: Sequence[np.ndarray], codes: Tensor, step: int
) -> None:
    """Replace the checkpoint, and add a sample sheet of it."""
    checkpoint = folder / CHECKPOINT_FILE
    save_checkpoint(checkpoint, synthesizer, codes, step)
    saved = load_checkpoint(checkpoint)
    details = {"checkpoint_sha256": saved.sha256, "step": str(step)}
    (folder / SAMPLES_FOLDER).mkdir(exist_ok=True)
    sheet = sample_sheet(saved.synthesizer, styles, saved.style_codes)
    save_labelled(folder / SAMPLES_FOLDER / f"step_{step:07}.png", sheet, details)
