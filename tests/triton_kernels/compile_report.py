"""Compiles for sm_90 whatever the backend launches, and prints a JSON report. Needs no GPU.

Run as a script, without TRITON_INTERPRET. Meta tensors go through the real launchers, so each
kernel is specialised just as it would be on a card.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget

from ganblot_fast.ops import triton_backend
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window

NCHW, NHWC = torch.contiguous_format, torch.channels_last
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
RAMP = Ramp(0.2, 1.4, 256.0)
SAME = Window(padding=(1, 1, 1, 1))


def empty(*shape: int, dtype: torch.dtype = torch.float32, layout: Any = NCHW) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta", memory_format=layout)


def convolve(
    x: Tensor, filters: int, taps: int, window: Window, fused: bool = True, tf32: bool = False
) -> None:
    batch, channels = x.shape[:2]
    weight = empty(filters, channels, taps, taps)
    size = window.output_size(x.shape, weight.shape)
    styles, epilogue = None, Epilogue()
    if fused:
        styles = empty(batch, channels)
        noise = empty(*size).expand(batch, 1, -1, -1)
        residual = empty(1, filters, *size, dtype=x.dtype, layout=NHWC).expand(batch, -1, -1, -1)
        epilogue = Epilogue(empty(batch, filters), noise, empty(filters), RAMP, residual)
    torch.backends.cudnn.allow_tf32 = tf32
    triton_backend.convolve(x, weight, window, None, styles, epilogue)


def memory_bound(x: Tensor) -> None:
    triton_backend.bias_act(x, empty(x.shape[1]), 1, RAMP)
    triton_backend.bias_act_gradient(x, x, RAMP)
    triton_backend.upfirdn2d(x, empty(4, 4), Window(up=(2, 2), padding=(2, 1, 2, 1)))


def histogram(x: Tensor, weights: Tensor | None, powers: int) -> None:
    cells = Cells(128.0, 128.5, 255 + powers, powers)
    triton_backend.cell_moments(x, weights, cells)
    triton_backend.cell_polynomial(x, empty(len(x), *cells[2:], dtype=torch.float64), cells)


def cases() -> Iterator[tuple[str, Callable[[], object]]]:
    for name, dtype in DTYPES.items():
        wide = empty(8, 128, 64, 64, dtype=dtype, layout=NHWC)
        yield f"{name} aligned layer", partial(convolve, wide, 128, 3, SAME)
        yield f"{name} aligned memory-bound", partial(memory_bound, wide)
    for name in ("fp32", "fp16"):
        image = partial(empty, dtype=DTYPES[name])
        odd, strided = image(3, 67, 33, 35), Window(down=(2, 2), padding=(1, 1, 1, 1))
        yield f"{name} odd layer", partial(convolve, odd, 131, 3, SAME)
        yield f"{name} odd memory-bound", partial(memory_bound, odd)
        yield f"{name} strided", partial(convolve, image(4, 64, 64, 64), 128, 4, strided, False)
        yield f"{name} to grey", partial(convolve, image(4, 64, 64, 64), 1, 1, Window())
        yield f"{name} from grey", partial(convolve, image(4, 1, 64, 64), 32, 3, SAME, False)

    half = partial(empty, dtype=torch.float16, layout=NHWC)
    up = Window(up=(2, 2), padding=(2, 1, 2, 1))
    yield "fp16 aligned up", partial(convolve, half(8, 256, 32, 32), 128, 3, up, False)
    yield "fp16 NCHW layer", partial(convolve, half(2, 512, 64, 64, layout=NCHW), 128, 1, SAME)
    yield "fp16 odd filters", partial(convolve, half(2, 64, 64, 64), 131, 3, SAME)
    yield "fp16 aligned 4x4", partial(convolve, half(8, 512, 4, 4), 512, 3, SAME)
    yield "fp16 huge layer", partial(convolve, half(600, 64, 256, 256), 128, 3, SAME)
    yield "fp16 huge memory-bound", partial(memory_bound, half(600, 64, 256, 256))
    yield "tf32 aligned layer", partial(convolve, wide.float(), 128, 3, SAME, tf32=True)
    # Triton turns every integer argument that equals 1 into a constant.
    yield "fp16 one pixel up", partial(convolve, half(1, 1, 1, 1), 1, 1, Window(up=(2, 1)))
    yield "fp16 one pixel memory-bound", partial(memory_bound, half(1, 1, 1, 1))
    yield "fp32 one pixel histogram", partial(histogram, empty(1, 1), None, 2)
    down = Window(down=(2, 1), padding=(5, 5, 0, 0))
    yield "fp32 long filter", partial(triton_backend.upfirdn2d, odd.float(), empty(1, 12), down)
    yield "fp32 no bias", partial(triton_backend.bias_act, empty(5, 7), None, 0, Ramp())
    rows = empty(8, 65536)
    yield "fp32 histogram", partial(histogram, rows, None, 2)
    yield "bf16 weighted histogram", partial(histogram, rows.bfloat16(), rows, 3)
    yield "fp16 huge histogram", partial(histogram, empty(3, 1 << 30).half(), None, 2)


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
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        )
    )
    report = []
    run = triton.JITFunction.run

    def compile_only(kernel: Any, case: str, *args: Any, **kwargs: Any) -> None:
        report.append({"case": case, **describe(run(kernel, *args, **kwargs | {"warmup": True}))})

    for case, launch in cases():
        triton.JITFunction.run = partialmethod(compile_only, case)
        launch()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
