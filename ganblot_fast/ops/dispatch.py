"""Picks the backend for a tensor, and can say why."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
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
    kernels = _kernels(name)
    return kernels if isinstance(kernels, str) else kernels.refusal(x)


def select(x: Tensor) -> Backend | None:
    """The kernels to run on `x`, or None for the PyTorch reference."""
    name = _choice.name
    if name == "reference":
        return None
    if name == "auto":
        if _is_transformed(x):
            return None
        if not x.is_cpu:
            return _on_gpu(x.device) if x.is_cuda and x.dtype != torch.float64 else None
        if reason := cpu_backend.refusal(x):
            _warn_once(reason)
            return None
        return cpu_backend
    if reason := refusal(name, x):
        raise RuntimeError(f"backend {name!r} cannot run: {reason}")
    return cast(Backend, _kernels(name))


def _is_transformed(x: Tensor) -> bool:
    """Whether a compiler, exporter or `torch.func` is watching. They know only torch's ops."""
    return (
        torch.compiler.is_compiling()
        or type(x) not in _PLAIN_TYPES
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


# The GPU's modules are imported on first use: they need the ops, which need this module.


@cache
def _kernels(name: str) -> Backend | str:
    if name == "cpu":
        return cpu_backend
    from ganblot_fast.ops import gpu_backends

    return gpu_backends.load(name)


@cache
def _on_gpu(device: torch.device) -> Backend | None:
    from ganblot_fast.ops import gpu_auto

    cuda = _kernels("cuda")
    if isinstance(cuda, str) and isinstance(triton := _kernels("triton"), str):
        _warn_once(f"{cuda}, and {triton}")
        return None
    return cast(Backend, gpu_auto.chooser(device))


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"using the slower PyTorch ops: {reason}; see `ganblot doctor`", stacklevel=4)
