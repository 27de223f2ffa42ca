"""Compares a backend's primitives with the fp64 reference."""

from typing import Any

import torch
from torch import Tensor

from ganblot_fast.ops import reference_backend
from ganblot_fast.ops.primitives import Backend, Epilogue
from ganblot_fast.ops.samples import Arguments, Samples
from ganblot_fast.ops.tensors import layout_of, may_use_tf32

TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}

# Kernels take other paths when sizes let them move whole vectors. Each case spans several tiles.
_ALIGNED, _ODD = (2, 32, 9, 16), (2, 5, 13, 19)
_SMALL_CASES: dict[str, list[tuple[Any, ...]]] = {
    "bias_act": [(_ALIGNED,), (_ODD,)],
    "bias_act_gradient": [(_ALIGNED,), (_ODD,)],
    "upfirdn2d": [(_ALIGNED, 1, 2), (_ODD, 2, 1)],
    "convolve": [(_ALIGNED, 144), ((2, 16, 3, 5), 32, 2), (_ODD, 3)],
    "cell_moments": [(_ALIGNED,), (_ODD, 3, True)],
    "cell_polynomial": [(_ALIGNED,), (_ODD, 3)],
    "keyed_noise": [(_ODD,)],
}
PRIMITIVES = tuple(_SMALL_CASES)


def small_cases(primitive: str, samples: Samples) -> list[Arguments]:
    return [getattr(samples, primitive)(*sizes) for sizes in _SMALL_CASES[primitive]]


def find_fault(backend: Backend, primitive: str, samples: Samples) -> str | None:
    """What is wrong with the primitive on small cases, or None."""
    with torch.no_grad(), torch.autocast(samples.device.type, enabled=False):
        for arguments in small_cases(primitive, samples):
            if fault := judge(backend, primitive, arguments, torch.device("cpu"))[1]:
                return fault
    return None


def judge(
    backend: Backend, primitive: str, arguments: Arguments, exact_on: torch.device
) -> tuple[float | None, str | None]:
    """The relative error, if there is a result to measure, and the fault, if there is one."""
    x = arguments[0]
    exact = getattr(reference_backend, primitive)(*(_exact(part, exact_on) for part in arguments))
    try:
        result = getattr(backend, primitive)(*arguments)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # compilers and drivers raise all kinds
        return None, describe(error)
    dtype = {"cell_moments": torch.float64, "keyed_noise": torch.float32}.get(primitive, x.dtype)
    is_laid_out = result.is_contiguous(memory_format=layout_of(x))
    if (result.shape, result.dtype) != (exact.shape, dtype) or not is_laid_out:
        return None, "its result has the wrong shape, dtype or layout"
    distance = relative_error(result, exact)
    rounds_like_half = primitive == "convolve" and x.is_cuda and may_use_tf32(x)
    tolerance = TOLERANCE.get(torch.float16 if rounds_like_half else x.dtype, 0.0)  # keys: exact
    if distance <= tolerance:
        return distance, None
    return distance, f"its error is {distance:.1e}, where {tolerance:g} is allowed"


def relative_error(result: Tensor, exact: Tensor) -> float:
    exact = exact.detach().double()
    return float((result.detach().to(exact) - exact).norm() / exact.norm())


def describe(error: Exception) -> str:
    """In one line. Triton's compiler quotes the source first, and ends with the cause."""
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1] if type(error).__name__ == "CompilationError" else lines[0]
    return f"it raised {type(error).__name__}: {line}"


def _exact(part: Any, device: torch.device) -> Any:
    if isinstance(part, Epilogue):
        return Epilogue(*(_exact(field, device) for field in part))
    if isinstance(part, Tensor):
        return part.to(device, torch.float64 if part.is_floating_point() else part.dtype)
    return part
