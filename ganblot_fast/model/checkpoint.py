"""The checkpoint file: a synthesizer and some style codes, as safetensors."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ganblot_fast.errors import InputError
from ganblot_fast.model.config import Config
from ganblot_fast.model.synthesizer import Synthesizer

FORMAT_VERSION = 1
BUNDLED = Path(__file__).with_name("small.safetensors")
_HEADER_KEY = "ganblot"
_STYLE_CODES = "style_codes"


@dataclass(frozen=True)
class Checkpoint:
    synthesizer: Synthesizer
    style_codes: Tensor  # [M, code_size]: styles for use without CLIP
    sha256: str


def save_checkpoint(path: Path, synthesizer: Synthesizer, style_codes: Tensor, step: int) -> None:
    """Write atomically, so that an earlier file survives a crash."""
    tensors = {**synthesizer.state_dict(), _STYLE_CODES: style_codes}
    tensors = {name: tensor.detach().float().cpu().contiguous() for name, tensor in tensors.items()}
    header = {
        "format": FORMAT_VERSION,
        "config": asdict(synthesizer.config),
        "step": step,
        "tensors_sha256": _digest(tensors),
    }
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_checkpoint(path: str | Path | None = None) -> Checkpoint:
    """Read a checkpoint, or the bundled one."""
    path = BUNDLED if path is None else Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint file")
    try:
        return _read(path)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: damaged checkpoint ({cause})") from error


def _read(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if _HEADER_KEY not in metadata:
        raise InputError(f"{path}: not a GAN-Blot checkpoint")
    header = json.loads(metadata[_HEADER_KEY])
    if header["format"] > FORMAT_VERSION:
        raise InputError(f"{path}: checkpoint format {header['format']} needs a newer ganblot-fast")
    tensors = safetensors.torch.load_file(path)
    if _digest(tensors) != header["tensors_sha256"]:
        raise ValueError("its weights do not match their checksum")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("its weights are not finite")
    settings: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in header["config"].items()
    }
    style_codes = tensors.pop(_STYLE_CODES).clone()
    with torch.random.fork_rng(devices=[]):
        synthesizer = Synthesizer(Config(**settings)).float()
    synthesizer.load_state_dict(tensors)
    with path.open("rb") as stream:
        return Checkpoint(
            synthesizer, style_codes, hashlib.file_digest(stream, "sha256").hexdigest()
        )


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()
