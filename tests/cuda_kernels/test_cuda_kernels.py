"""The CUDA kernels compile to the code that they are meant to, and are right when run."""

import os
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
build = runpy.run_path(str(ROOT / "csrc/cuda/build.py"))
NVCC = build["find_nvcc"]()
# A card traps on a misaligned pack. x86 does not, so a sanitizer has to.
SANITIZERS = {"asan": "address,alignment,signed-integer-overflow", "tsan": "thread"}

pytestmark = pytest.mark.skipif(
    not NVCC or not torch.version.cuda, reason="needs nvcc and CUDA torch"
)


def run(*command, **environment):
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[:6000]
    return done.stdout


def run_cases(*launcher, **environment):
    options = "-qxs", "-p", "no:cacheprovider", HERE / "kernel_cases.py"
    pytest_command = sys.executable, "-m", "pytest", *options
    return run(*launcher, *pytest_command, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **environment)


def compile_for_cards(folder):
    """The library, ptxas's report, and each kernel's PTX by its demangled name."""
    library = folder / "kernels.so"
    with mock.patch.dict(os.environ, TORCH_CUDA_ARCH_LIST=""):
        report = build["build_library"](library, ["-Xptxas=-v", "--keep", f"--keep-dir={folder}"])
    entries = "".join(path.read_text() for path in folder.glob("*.ptx")).split(".entry ")[1:]
    names = run("c++filt", *(entry.partition("(")[0] for entry in entries)).splitlines()
    return library, report, dict(zip(names, entries, strict=True))


def simulate(folder, sanitizer, binding):
    """Builds the kernels for the host, with the real binding, and runs the cases on them."""
    library, source = folder / f"{sanitizer}.so", folder / f"{sanitizer}.cpp"
    parts = [HERE / "host_cuda.cpp", *sorted(build["FOLDER"].glob("*.cu"))]
    source.write_text("".join(f'#include "{part}"\n' for part in parts))
    checks = f"-fsanitize={SANITIZERS[sanitizer]}", "-fno-sanitize-recover=all"
    flags = " ".join([*checks, "-fPIC -g1 -fno-strict-aliasing -ffp-contract=off"])
    # nvcc only adds its include path here. It would split a flag at a bare comma.
    flags = "-Xcompiler=" + flags.replace(",", " -fsanitize=")
    run(NVCC, "-std=c++17", "-O1", flags, "-c", source, "-o", f"{source}.o")
    # Without CUDA's runtime, a call that could wait for the device does not link.
    strict = "-Wl,--no-undefined,-Bsymbolic"
    objects = f"{source}.o", binding.result()
    run("g++", "-shared", *checks, strict, *objects, *build["TORCH_FLAGS"], "-o", library)
    runtimes = (run("g++", f"-print-file-name=lib{name}.so") for name in (sanitizer, "stdc++"))
    return run_cases(
        *("env", f"LD_PRELOAD={' '.join(map(str.strip, runtimes))}"),
        GANBLOT_HOST_LIBRARY=str(library),
        CUDA_VISIBLE_DEVICES="",
        OMP_NUM_THREADS="1",
        ASAN_OPTIONS="detect_leaks=0",
        TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1",
    )


def compile_binding(folder):
    flags = "-std=c++17", "-fPIC", *build["BINDING_FLAGS"]
    run("g++", *flags, "-c", build["FOLDER"] / "binding.cpp", "-o", folder / "host_binding.o")
    return folder / "host_binding.o"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """The slow steps, side by side."""
    folder = tmp_path_factory.mktemp("cuda")
    with ThreadPoolExecutor(4) as pool:
        binding = pool.submit(compile_binding, folder)
        simulations = {name: pool.submit(simulate, folder, name, binding) for name in SANITIZERS}
        yield {"nvcc": pool.submit(compile_for_cards, folder), **simulations}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_and_stays_in_registers(jobs, architecture):
    _, report, kernels = jobs["nvcc"].result()
    pattern = rf"for '{architecture}'\n.*\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores"
    assert re.findall(pattern, report) == [("0", "0")] * len(kernels)
    assert "warning" not in report


@pytest.mark.parametrize(
    ("kernel", "instances"),
    [
        (r"bias_act_kernel<\w+, [48]", 6),
        (r"gradient_kernel<\w+, [48]", 3),
        (r"tiled_kernel<", 18),
        (r"any_filter_kernel<\w+, [48]", 3),
        (r"moments_kernel<\w+, [48]", 3),
        (r"polynomial_kernel<\w+, [48]", 3),
    ],
)
def test_packed_kernels_move_16_bytes_at_a_time(jobs, kernel, instances):
    chosen = [ptx for name, ptx in jobs["nvcc"].result()[2].items() if re.search(kernel, name)]
    assert len(chosen) == instances
    for ptx in chosen:
        assert re.search(r"ld\.global\.v4\.[ubf]32", ptx)
        assert not re.search(r"ld\.global\S*16\s", ptx)
        assert "moments" in kernel or re.search(r"st\.global\.v4\.[ubf]32", ptx)


def test_the_library_loads_without_opening_a_context(jobs):
    script = (
        f"import torch; torch.ops.load_library({str(jobs['nvcc'].result()[0])!r});"
        "print(torch.ops.ganblot_cuda.upfirdn2d, torch.cuda.is_initialized())"
    )
    assert run(sys.executable, "-c", script).split() == ["ganblot_cuda.upfirdn2d", "False"]


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_on_the_host_every_kernel_is_right_and_clean(jobs, sanitizer):
    assert re.search(rf"\b{len(jobs['nvcc'].result()[2])} different", jobs[sanitizer].result())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a card")
def test_on_a_card_every_kernel_is_right():
    assert " passed" in run_cases()
