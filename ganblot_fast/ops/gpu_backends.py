"""The backends that can run on a GPU, by name."""

from functools import cache

from ganblot_fast.ops import cuda_backend, reference_backend
from ganblot_fast.ops.primitives import Backend
from ganblot_fast.ops.triton_tiles import TILES

NAMES = ("cuda", *TILES, "triton-cudnn", "reference")


@cache
def load(name: str) -> Backend | str:
    """The backend, or why there is none."""
    if name == "reference":
        return reference_backend
    if name == "cuda":
        return cuda_backend.load_failure() or cuda_backend
    try:
        from ganblot_fast.ops.triton_backend import TritonBackend
    except Exception as error:  # a broken install fails in many ways
        return f"triton cannot be imported ({error})"
    if name == "triton-cudnn":
        return TritonBackend(TILES["triton"], cudnn=True)
    return TritonBackend(TILES[name])


def default_order(primitive: str) -> tuple[str, ...]:
    """Until a measurement says otherwise, cuDNN does the products and we do the rest."""
    return "cuda", "triton-cudnn" if primitive == "convolve" else "triton", "reference"
