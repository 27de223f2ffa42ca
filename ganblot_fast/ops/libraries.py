"""Loads the compiled kernels."""

from functools import cache
from importlib.util import find_spec

import torch


@cache
def load_library(kind: str) -> str | None:
    """Load the "CPU" or "CUDA" library, opening no CUDA context. Returns why not, or None."""
    spec = find_spec(f"ganblot_fast._{kind.lower()}_kernels")
    if spec is None or spec.origin is None:
        return f"the {kind} kernels were not compiled when the package was installed"
    try:
        torch.ops.load_library(spec.origin)
    except OSError as error:
        return f"the {kind} kernels do not load ({error.__cause__ or error})"
    return None
