"""The times that bench/gpu_check.py measured on a card, by which `auto` chooses."""

import json
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ganblot_fast.ops.tensors import layout_of

FORMAT_VERSION = 1
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}

Table = dict[str, dict[str, float]]  # for each case's name, each backend's milliseconds


class Case(NamedTuple):
    """The calls of a primitive that share one choice of backend."""

    primitive: str
    dtype: torch.dtype
    layout: torch.memory_format
    geometry: str = ""

    @classmethod
    def of(cls, primitive: str, arguments: tuple[Any, ...]) -> "Case":
        x, geometry = arguments[primitive == "keyed_noise"], ""
        if primitive in ("upfirdn2d", "convolve"):
            kernel, window = arguments[1:3]
            geometry = "up {}x{} down {}x{}".format(*window.up, *window.down)
            geometry += " kernel " + "x".join(map(str, kernel.shape))
        if primitive == "convolve":
            geometry += f" pixels 2^{(x.shape[2] * x.shape[3]).bit_length() - 1}"
            geometry += " plain" if arguments[4] is None else " modulated"
        return cls(primitive, x.dtype, layout_of(x), geometry)

    @property
    def variant(self) -> str:
        layout = "nhwc" if self.layout == torch.channels_last else "nchw"
        return f"{str(self.dtype).removeprefix('torch.')} {layout} {self.geometry}".strip()

    @property
    def name(self) -> str:
        return f"{self.primitive} {self.variant}"

    @classmethod
    def parse(cls, name: str) -> "Case":
        primitive, dtype, layout, *geometry = name.split()
        return cls(primitive, getattr(torch, dtype), LAYOUTS[layout], " ".join(geometry))


def path_for(card: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("GANBLOT_GPU_TABLES") or cache / "ganblot-fast")
    return folder / f"{re.sub(r'[^a-z0-9]+', '-', card.lower())}.json"


def save(path: Path, card: str, table: Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    record = {"format": FORMAT_VERSION, "card": card, "torch": torch.__version__, "ms": table}
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(record, indent=1))
    partial.replace(path)


def load(card: str) -> dict[Case, list[str]]:
    """Each measured case's backends, fastest first. A file that is of no use is reported."""
    path = path_for(card)
    try:
        record = json.loads(path.read_text())
        if (record["format"], record["card"]) != (FORMAT_VERSION, card):
            raise ValueError(f"it has format {record['format']} and is for {record['card']}")
        return {Case.parse(name): _ranked(times) for name, times in record["ms"].items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        warnings.warn(f"ignoring {path} ({error}); run bench/gpu_check.py again", stacklevel=2)
        return {}


def _ranked(times: dict[str, float]) -> list[str]:
    return sorted(times, key=lambda name: float(times[name]))
