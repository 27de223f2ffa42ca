"""Compiles this folder into one library with nvcc. It needs no card, and no driver."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch
from torch.utils import cpp_extension

FOLDER = Path(__file__).resolve().parent
# One binary for torch 2.11 and later. USE_CUDA declares the function that gives the stream.
BINDING_FLAGS = [
    "-DTORCH_TARGET_VERSION=0x020b000000000000",
    "-DUSE_CUDA",
    *(f"-I{path}" for path in cpp_extension.include_paths()),
]
TORCH_FLAGS = [*(f"-L{path}" for path in cpp_extension.library_paths()), "-ltorch_cpu"]


def find_nvcc() -> str | None:
    """Torch's own search takes a wrapper script on PATH for a whole toolkit."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [*([f"{home}/bin/nvcc"] if home else []), "nvcc", "/usr/local/cuda/bin/nvcc"]
    return next(filter(None, map(shutil.which, places)), None)


def architecture_flags() -> list[str]:
    if os.environ.get("TORCH_CUDA_ARCH_LIST"):
        return cpp_extension._get_cuda_arch_flags()
    # Nothing here needs more than sm_80, so one PTX serves both, and later cards compile it.
    return ["-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]"]


def build_library(library: Path, flags: Sequence[str] = ()) -> str:
    """Returns nvcc's messages, or raises with the reason why there can be no library."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise RuntimeError("nvcc was not found")
    if torch.version.cuda is None:
        raise RuntimeError(f"torch {torch.__version__} was built without CUDA")
    # The library has its own copy of CUDA's runtime, which the driver must be new enough for.
    release = re.search(r"release (\d+)", _run(nvcc, "--version"))
    if release and int(release[1]) > int(torch.version.cuda.split(".")[0]):
        raise RuntimeError(f"nvcc {release[1]} is newer than torch's CUDA {torch.version.cuda}")
    library.parent.mkdir(parents=True, exist_ok=True)
    sources = *sorted(FOLDER.glob("*.cu")), FOLDER / "binding.cpp"
    return _run(
        *(nvcc, "-std=c++17", "-O2", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"),
        *architecture_flags(),
        *BINDING_FLAGS,
        *flags,
        *map(str, sources),
        *(*TORCH_FLAGS, "-ltorch_cuda", "-o", str(library)),
    )


def _run(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"nvcc failed:\n{done.stdout}")
    return done.stdout
