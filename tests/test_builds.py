"""Builds of the package other than the one under test: with a sanitizer, and with no compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(arguments, folder, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def build(folder, **environment):
    """Python started in the returned folder imports this build."""
    options = ["--build-base", str(folder), "--build-lib", str(folder / "lib")]
    run(["setup.py", "build", *options], ROOT, **environment)
    return folder / "lib"


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer")
def test_the_kernels_are_clean_under_address_sanitizer(tmp_path):
    package = build(tmp_path, GANBLOT_SANITIZE="1", CC="gcc", CXX="g++")
    assert b"__asan_report" in next(package.rglob("*.so")).read_bytes()
    preload = " ".join(
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    script = (
        "import sys, pytest, ganblot_fast;"
        f"assert ganblot_fast.__file__.startswith({str(package)!r});"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    tests = [str(ROOT / "tests/ops"), str(ROOT / "tests/synthesis/test_engine.py")]
    chosen = "(cpu- or any_instruction_set) and not direct and not gradcheck and not formula"
    arguments = ["-c", script, "-qxs", "-p", "no:cacheprovider", "-k", chosen, *tests]
    done = run(arguments, package, LD_PRELOAD=preload, ASAN_OPTIONS="detect_leaks=0")
    assert " passed" in done.stdout


def test_without_a_compiler_the_reference_runs_and_doctor_says_why(tmp_path):
    package = build(tmp_path, CC="no-such-compiler", CXX="no-such-compiler")
    assert not list(package.rglob("*.so"))
    script = (
        "from ganblot_fast.cli.main import app;"
        "app(['doctor'], standalone_mode=False);"
        "app(['synth', '--out', 'out'])"
    )
    # Without site's .pth files, an editable install cannot lend its library to this build.
    done = run(["-S", "-c", script], package, PYTHONPATH=os.pathsep.join([str(package), *sys.path]))
    assert "were not compiled" in done.stdout
    assert "install a C++17 compiler" in done.stdout
    assert done.stderr.count("using the slower PyTorch ops") == 1
    assert (package / "out/sheet.png").is_file()
