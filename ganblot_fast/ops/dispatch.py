"""Picks the backend for a tensor, and can say why."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ganblot_fast.ops import cpu_backend
from ganblot_fast.ops.checks import check_choice
from ganblot_fast.ops.primitives import Backend

BACKENDS = ("auto", "reference", "cpu", "triton", "cuda")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


class _Choice(threading.local):
    name = "auto"


_choice = _Choice()


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Run this thread's ops on one backend. A forced backend raises rather than fall back."""
    check_choice("backend", name, BACKENDS)
    previous, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = previous


def refusal(name: str, x: Tensor) -> str | None:
    """Why the named kernel backend cannot compute on `x`, or None if it can."""
    if name == "cuda":
        return "this version has no CUDA C++ kernels"
    if name == "triton" and not _has_triton():
        return "triton is not installed"
    return _kernels(name).refusal(x)


def select(x: Tensor) -> Backend | None:
    """The kernels to run on `x`, or None for the PyTorch reference."""
    name = _choice.name
    if name == "reference":
        return None
    if name == "auto":
        # The Triton kernels have not been checked on a real card, so they run only when forced.
        if not x.is_cpu or _is_transformed(x):
            return None
        if reason := cpu_backend.refusal(x):
            _warn_once(reason)
            return None
        return cpu_backend
    if reason := refusal(name, x):
        raise RuntimeError(f"backend {name!r} cannot run: {reason}")
    return _kernels(name)


def _is_transformed(x: Tensor) -> bool:
    """Whether a compiler, exporter or `torch.func` is watching. They know only torch's ops."""
    return (
        torch.compiler.is_compiling()
        or type(x) not in _PLAIN_TYPES
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@cache
def _kernels(name: str) -> Backend:
    return cast(Backend, import_module(f"ganblot_fast.ops.{name}_backend"))


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"using the slower PyTorch ops: {reason}; see `ganblot doctor`", stacklevel=4)
