"""When the CUDA library is built, for which cards, and what happens when it cannot be."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
build = runpy.run_path(str(ROOT / "csrc/cuda/build.py"))


@pytest.fixture
def broken_nvcc(tmp_path, monkeypatch):
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "release 12.0" || exit 1\n')
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))


def test_the_architectures_can_be_chosen(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    assert build["architecture_flags"]() == ["-gencode=arch=compute_86,code=sm_86"]


@pytest.mark.parametrize(
    ("cuda", "reason"), [(None, "without CUDA"), ("11.8", "is newer"), ("13.0", "nvcc failed")]
)
def test_a_build_that_fails_says_why(broken_nvcc, tmp_path, monkeypatch, cuda, reason):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(RuntimeError, match=reason):
        build["build_library"](tmp_path / "kernels.so")


def test_a_failed_cuda_build_keeps_the_cpu_library(broken_nvcc, tmp_path):
    for folder in "csrc/cpu", "ganblot_fast", "kernels":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "csrc/cpu/quick.cpp").write_text("int compiled;\n")
    shutil.copytree(ROOT / "csrc/cuda", tmp_path / "csrc/cuda")
    shutil.copy(ROOT / "setup.py", tmp_path)
    done = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--inplace"],
        cwd=tmp_path,
        env=os.environ | {"GANBLOT_CUDA": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "the CUDA kernels were not built" in done.stderr
    assert [path.name for path in tmp_path.glob("ganblot_fast/*.so")] == ["_cpu_kernels.abi3.so"]
