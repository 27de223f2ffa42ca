"""What the launchers ask for compiles for an H100, and is the code that it is meant to be."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

H100_SHARED_BYTES = 227 * 1024
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def report():
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, Path(__file__).with_name("compile_report.py")]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def convolutions(report, precision):
    found = [
        entry
        for entry in report
        if entry["kernel"] == "modulated_conv2d" and entry["case"].startswith(precision)
    ]
    assert found
    return found


def uses(entry, *words):
    return any(all(word in name for word in words) for name in entry["instructions"])


def test_every_kernel_compiles(report):
    assert {entry["kernel"] for entry in report} == {
        "bias_act",
        "bias_act_gradient",
        "upfirdn2d",
        "modulated_conv2d",
        "cell_moments",
        "cell_polynomial",
    }


def test_shared_memory_fits(report):
    assert not [entry["case"] for entry in report if entry["shared_bytes"] > H100_SHARED_BYTES]


def test_no_register_spills(report):
    assert not [(entry["case"], entry["kernel"]) for entry in report if entry["spilled_bytes"]]


@pytest.mark.parametrize(
    ("precision", "operand"), [("fp16", ".f16"), ("bf16", ".bf16"), ("tf32", ".tf32")]
)
def test_convolution_uses_tensor_cores(report, precision, operand):
    for entry in convolutions(report, precision):
        if "one pixel" not in entry["case"]:  # which has a phase with nothing to multiply
            assert uses(entry, "wgmma.mma_async", ".f32" + operand), entry["case"]


def test_no_tf32_unless_torch_allows_it(report):
    for entry in convolutions(report, "fp32"):
        assert uses(entry, "fma", ".f32"), entry["case"]
        assert not uses(entry, "tf32") and not uses(entry, "mma"), entry["case"]


def test_aligned_memory_bound_kernels_load_16_bytes(report):
    aligned = [entry for entry in report if entry["case"].endswith("aligned memory-bound")]
    assert aligned
    for entry in aligned:
        assert uses(entry, "ld.global.v4.b32"), (entry["case"], entry["kernel"])
