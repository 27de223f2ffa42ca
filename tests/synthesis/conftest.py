from dataclasses import replace

import pytest
import torch
from workload import random_synthesizer

from ganblot_fast.model.checkpoint import save_checkpoint
from ganblot_fast.model.config import PRESETS


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model = random_synthesizer(replace(PRESETS["small"], widths=(20, 12, 7)))
    save_checkpoint(path, model, torch.randn(3, 512), step=0)
    return path
