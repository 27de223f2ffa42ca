"""Builds the CPU kernels. Without a working compiler the package installs without them."""

import os
import sys
from glob import glob

from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-ffp-contract=fast",
    "-fno-trapping-math",
    "-fvisibility=hidden",
    "-Wno-psabi",
    "-DTORCH_TARGET_VERSION=0x020b000000000000",  # one binary for torch 2.11 and later
]
SANITIZE = ["-fsanitize=address", "-O1", "-g1"] if os.environ.get("GANBLOT_SANITIZE") else []


class OptionalBuild(BuildExtension):
    def run(self):
        try:
            super().run()
        except Exception as error:  # torch reports a missing compiler in several ways
            print(f"ganblot-fast: the CPU kernels were not built: {error}", file=sys.stderr)


setup(
    packages=[
        *find_packages(include=["ganblot_fast*"]),
        "ganblot_fast.kernels",
    ],
    # Hugging Face owns the top-level name `kernels`.
    package_dir={"ganblot_fast.kernels": "kernels"},
    package_data={"ganblot_fast": ["py.typed"], "ganblot_fast.model": ["*.safetensors"]},
    ext_modules=[
        CppExtension(
            "ganblot_fast._cpu_kernels",
            sorted(glob("csrc/cpu/*.cpp")),
            depends=sorted(glob("csrc/cpu/*.h")),
            extra_compile_args=FLAGS + SANITIZE,
            extra_link_args=SANITIZE,
            py_limited_api=True,
            optional=True,
        )
    ],
    cmdclass={"build_ext": OptionalBuild},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
