import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from workload import random_synthesizer

from ganblot_fast import GanBlot
from ganblot_fast.cli.main import main
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.model.checkpoint import save_checkpoint
from ganblot_fast.model.config import PRESETS


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model = random_synthesizer(replace(PRESETS["small"], widths=(20, 12, 7)))
    save_checkpoint(path, model, torch.randn(3, 512), step=0)
    return path


@pytest.fixture
def synth(checkpoint, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, and returns its exit status or error message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        options = ["--checkpoint", str(checkpoint), "--out", "out", *arguments]
        monkeypatch.setattr(sys, "argv", ["ganblot", "synth", *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


@pytest.fixture
def save_masks(tmp_path):
    def save(folder, names, as_scans=False):
        for name, mask in zip(names, draw_layouts(len(names), 33, 50), strict=True):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = np.where(mask, 30, 200).astype(np.uint8) if as_scans else mask
            Image.fromarray(pixels).save(tmp_path / folder / name)

    return save


@pytest.fixture
def stand_in_clip(monkeypatch):
    """Codes that depend on the strip alone. Gives the list of strips that were encoded."""
    seen = []

    def encode_strips(strips):
        seen.extend(strips)
        for strip in strips:
            generator = torch.Generator().manual_seed(int(strip.sum()))
            yield torch.randn(1, 512, generator=generator)

    monkeypatch.setattr(GanBlot, "style_encoder", SimpleNamespace(encode_strips=encode_strips))
    return seen
