"""The checkpoint file: a synthesizer and some style codes, as safetensors."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from ganblot_fast.errors import InputError
from ganblot_fast.model.config import Config
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.model.tensor_files import reading, write_tensors

FORMAT_VERSION = 1
CHECKPOINT_FILE = "model.safetensors"  # in a run's folder
BUNDLED = Path(__file__).with_name("small.safetensors")
_STYLE_CODES = "style_codes"


@dataclass(frozen=True)
class Checkpoint:
    synthesizer: Synthesizer
    style_codes: Tensor  # [M, code_size]: styles for use without CLIP
    sha256: str


def save_checkpoint(path: Path, synthesizer: Synthesizer, style_codes: Tensor, step: int) -> None:
    tensors = {**synthesizer.state_dict(), _STYLE_CODES: style_codes}
    header = {"format": FORMAT_VERSION, "config": asdict(synthesizer.config), "step": step}
    write_tensors(path, {name: tensor.float() for name, tensor in tensors.items()}, header)


def load_checkpoint(path: str | Path | None = None) -> Checkpoint:
    """Read a checkpoint, that of a run's folder, or the bundled one."""
    path = BUNDLED if path is None else Path(path)
    if path.is_dir():
        path /= CHECKPOINT_FILE
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint file")
    with reading(path, FORMAT_VERSION) as (tensors, header):
        if "config" not in header:
            raise InputError(f"{path}: is a run's state; give the {CHECKPOINT_FILE} beside it")
        style_codes = tensors.pop(_STYLE_CODES).clone()
        with torch.random.fork_rng(devices=[]):
            synthesizer = Synthesizer(Config.from_json(header["config"])).float()
        synthesizer.load_state_dict(tensors)
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    return Checkpoint(synthesizer, style_codes, sha256)
