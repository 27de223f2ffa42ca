"""What the launchers ask for compiles for an A100 and an H100, into the code that is meant."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ganblot_fast.ops.self_check import PRIMITIVES
from ganblot_fast.ops.triton_tiles import TILES

pytest.importorskip("triton")

# The most that one block may have, from the CUDA programming guide's compute capabilities.
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}
TENSOR_CORES = {80: "mma.sync", 90: "wgmma.mma_async"}
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def reports():
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])

    def compile_for(architecture):
        command = [sys.executable, Path(__file__).with_name("compile_report.py"), str(architecture)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    with ThreadPoolExecutor() as pool:
        return dict(zip(SHARED_BYTES, pool.map(compile_for, SHARED_BYTES), strict=True))


@pytest.fixture(params=SHARED_BYTES, ids="sm_{}".format)
def architecture(request):
    return request.param


@pytest.fixture
def report(reports, architecture):
    return reports[architecture]


def names(entries):
    return [(entry["backend"], entry["case"], entry["kernel"]) for entry in entries]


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


@pytest.mark.parametrize("tiles", TILES)
def test_every_kernel_compiles_with_every_tile_set(report, tiles):
    compiled = {entry["kernel"] for entry in report if entry["backend"] == tiles}
    assert compiled == {*PRIMITIVES, "modulated_conv2d"} - {"convolve"}


def test_shared_memory_fits(report, architecture):
    assert not names(e for e in report if e["shared_bytes"] > SHARED_BYTES[architecture])


def test_no_register_spills(report):
    assert not names(entry for entry in report if entry["spilled_bytes"])


@pytest.mark.parametrize(
    ("precision", "operand"), [("fp16", ".f16"), ("bf16", ".bf16"), ("tf32", ".tf32")]
)
def test_convolution_uses_tensor_cores(report, architecture, precision, operand):
    for entry in convolutions(report, precision):
        if "one pixel" not in entry["case"]:  # which has a phase with nothing to multiply
            assert uses(entry, TENSOR_CORES[architecture], ".f32" + operand), names([entry])


def test_no_tf32_unless_torch_allows_it(report):
    for entry in convolutions(report, "fp32"):
        assert uses(entry, "fma", ".f32"), entry["case"]
        assert not uses(entry, "tf32") and not uses(entry, "mma"), entry["case"]


def test_aligned_memory_bound_kernels_load_16_bytes(report):
    aligned = [e for e in report if "aligned" in e["case"] and e["kernel"] != "modulated_conv2d"]
    assert len({entry["kernel"] for entry in aligned}) == 5  # the noise kernel reads no image
    assert not names(entry for entry in aligned if not uses(entry, "ld.global.v4.b32"))
    assert not names(entry for entry in aligned if uses(entry, "ld.global.b16"))
