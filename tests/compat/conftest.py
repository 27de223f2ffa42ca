import sys
from importlib import import_module
from multiprocessing import spawn
from pathlib import Path

import pytest
import torch

from ganblot_fast import compat

FAMILIES = ("nvlabs", "rosinality", "basicsr")
FOREIGN = {"torch_utils", "op", "basicsr", "models", *(f"{name}_style" for name in FAMILIES)}


@pytest.fixture(autouse=True)
def undo_installs(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(spawn, "get_preparation_data", spawn.get_preparation_data)
    monkeypatch.syspath_prepend(Path(__file__).parent / "networks")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in FOREIGN]:
        del sys.modules[name]


@pytest.fixture
def load():
    """Imports a module with all three sets of adapters installed."""
    for family in FAMILIES:
        compat.install(family)
    return import_module


@pytest.fixture(params=FAMILIES)
def net(request, load):
    return load(f"{request.param}_style").Generator()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes importable files."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write
