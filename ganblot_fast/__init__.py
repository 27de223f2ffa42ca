"""Synthetic Western blots for testing fraud detectors, on fast StyleGAN2 kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ganblot_fast import compat, ops
    from ganblot_fast.ops.dispatch import backend
    from ganblot_fast.synthesis.ganblot import GanBlot

__all__ = ["GanBlot", "backend", "compat", "ops"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: `ganblot --help` needs no torch, and the ops need no image libraries.
    if name in ("compat", "ops"):
        return import_module(f"ganblot_fast.{name}")
    if name == "backend":
        return import_module("ganblot_fast.ops.dispatch").backend
    if name == "GanBlot":
        return import_module("ganblot_fast.synthesis.ganblot").GanBlot
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
