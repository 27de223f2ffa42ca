import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
import torch

from ganblot_fast import backend
from ganblot_fast.ops import cpu_backend

# Without the library "cpu-baseline" fails, so a broken build cannot pass on the reference.
CPU = [f"cpu-{name}" for name in cpu_backend.instruction_sets() or ["baseline"]]
TRITON = ["triton"] if find_spec("triton") else []
CARD = torch.cuda.is_available()
# Likewise "cuda" fails on a card if its library was not built.
GPU = [*TRITON, "cuda"] if CARD else TRITON

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which deterministic mode may ask for


@pytest.fixture(autouse=True)
def seeded_with_nan_filled_outputs():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)  # which makes torch.empty fill with NaN
    yield
    torch.use_deterministic_algorithms(False)


def _forced(request):
    name, _, instruction_set = request.param.partition("-")
    with ExitStack() as stack:
        stack.enter_context(backend(name))
        stack.enter_context(cpu_backend.force(instruction_set or None))
        if CARD and name in ("triton", "cuda", "auto"):
            stack.enter_context(torch.device("cuda"))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        yield request.param


@pytest.fixture(params=["reference", *CPU, *GPU])
def any_backend(request):
    yield from _forced(request)


@pytest.fixture(params=CPU)
def cpu(request):
    yield from _forced(request)


@pytest.fixture(params=["reference", CPU[-1]])
def fp64_backend(request):
    yield from _forced(request)


@pytest.fixture(params=[*GPU, "auto"] if CARD else GPU)
def gpu(request):
    """The GPU backends, on the card if there is one. New tensors are made where they run."""
    yield from _forced(request)
