"""Compiles whatever the backend launches, and prints a JSON report. Needs no GPU.

Run as a script, with the architecture (80 or 90) and without TRITON_INTERPRET. Meta tensors go
through the real launchers, so each kernel is specialised just as it would be on a card.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from ganblot_fast.ops import gpu_backends
from ganblot_fast.ops.primitives import Epilogue, Ramp, Window
from ganblot_fast.ops.samples import Samples
from ganblot_fast.ops.triton_tiles import TILES

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
ALIGNED, ODD, HUGE, PIXEL = (8, 128, 64, 64), (3, 67, 33, 35), (600, 64, 256, 256), (1, 1, 1, 1)

Case = tuple[str, str, tuple[Any, ...]]  # a label, a primitive and its arguments


def samples(dtype: str, layout: torch.memory_format = torch.channels_last) -> Samples:
    return Samples(torch.device("meta"), DTYPES.get(dtype, torch.float32), layout)


nchw = partial(samples, layout=torch.contiguous_format)


def memory_bound(label: str, draw: Samples, shape: Any) -> Iterator[Case]:
    yield label, "bias_act", draw.bias_act(shape)
    yield label, "bias_act_gradient", draw.bias_act_gradient(shape)
    yield label, "upfirdn2d", draw.upfirdn2d(shape, up=2)


def histogram(label: str, draw: Samples, shape: Any, powers: int = 2) -> Iterator[Case]:
    yield label, "cell_moments", draw.cell_moments(shape, powers, weighted=powers == 3)
    yield label, "cell_polynomial", draw.cell_polynomial(shape, powers)


def tiled_cases() -> Iterator[Case]:
    """Those in which the tile sets differ most."""
    half = samples("fp16")
    yield from memory_bound("fp16 aligned", half, ALIGNED)
    yield from histogram("fp32 aligned", samples("fp32"), ALIGNED)
    yield "fp32 noise", "keyed_noise", half.keyed_noise(ALIGNED)
    yield "fp32 aligned down", "upfirdn2d", samples("fp32").upfirdn2d(ALIGNED, down=2)
    yield "fp16 odd", "upfirdn2d", nchw("fp16").upfirdn2d(ODD)
    yield "fp16 aligned", "convolve", half.convolve(ALIGNED, 128)
    yield "fp16 aligned up", "convolve", half.convolve((8, 256, 32, 32), 128, up=2)
    yield "fp16 aligned 4x4", "convolve", half.convolve((8, 512, 4, 4), 512)
    yield "bf16 huge", "convolve", samples("bf16").convolve(HUGE, 128)


def other_cases() -> Iterator[Case]:
    for name in ("fp32", "bf16"):
        yield from memory_bound(f"{name} aligned", samples(name), ALIGNED)
    for name in ("fp32", "tf32"):
        yield f"{name} aligned", "convolve", samples(name).convolve(ALIGNED, 128)
    for name in ("fp32", "fp16"):
        draw = nchw(name)
        yield f"{name} odd", "convolve", draw.convolve(ODD, 131)
        yield f"{name} to grey", "convolve", draw.convolve((4, 64, 64, 64), 1)
        yield f"{name} from grey", "convolve", draw.convolve((4, 1, 64, 64), 32)
    half, x = samples("fp16"), nchw("fp16").images(ALIGNED)
    strided = Window(down=(2, 2), padding=(1, 1, 1, 1))
    yield (
        "fp16 strided",
        "convolve",
        (x, half.randn(128, 128, 4, 4), strided, None, None, Epilogue()),
    )
    yield "fp16 odd filters", "convolve", half.convolve(ALIGNED, 131)
    yield from memory_bound("fp32 odd", nchw("fp32"), ODD)
    yield from memory_bound("fp16 huge", half, HUGE)
    yield from histogram("bf16 huge", samples("bf16"), HUGE, 3)
    # Triton turns every integer argument that equals 1 into a constant.
    yield from memory_bound("fp16 one pixel", half, PIXEL)
    yield from histogram("fp32 one pixel", samples("fp32"), PIXEL)
    yield "fp32 one pixel", "keyed_noise", half.keyed_noise(PIXEL)
    pixel, up = half.images(PIXEL), Window(up=(2, 1))
    yield "fp16 one pixel", "convolve", (pixel, pixel, up, None, None, Epilogue())
    down = Window(down=(1, 2), padding=(0, 0, 5, 5))
    yield "fp16 long filter", "upfirdn2d", (x, half.randn(12, 1), down)
    yield "fp32 no bias", "bias_act", (half.randn(5, 7), None, 0, Ramp())


def cudnn_cases() -> Iterator[Case]:
    yield "fp16 aligned", "convolve", samples("fp16").convolve(ALIGNED, 128)
    yield "fp32 odd up", "convolve", nchw("fp32").convolve(ODD, 131, up=2)


def describe(kernel: Any) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "kernel": kernel.name,
        "shared_bytes": kernel.metadata.shared,
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]) + int(usage["LOCAL"]),
        "instructions": sorted(
            set(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.:]+)", kernel.asm["ptx"], re.MULTILINE))
        ),
    }


def main() -> None:
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
        )
    )
    report = []
    run = triton.JITFunction.run

    def compile_only(kernel: Any, labels: dict[str, str], *args: Any, **kwargs: Any) -> None:
        report.append(labels | describe(run(kernel, *args, **kwargs | {"warmup": True})))

    plan = [(name, tiled_cases()) for name in TILES]
    for name, cases in [*plan, ("triton", other_cases()), ("triton-cudnn", cudnn_cases())]:
        for label, primitive, arguments in cases:
            triton.JITFunction.run = partialmethod(compile_only, {"backend": name, "case": label})
            torch.backends.cudnn.allow_tf32 = label.startswith("tf32")
            getattr(gpu_backends.load(name), primitive)(*arguments)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
