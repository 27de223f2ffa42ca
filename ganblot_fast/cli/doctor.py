"""`ganblot doctor`."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from ganblot_fast.ops.gpu_auto import Chooser

_OPS = {
    "bias_act": "bias_act",
    "bias_act's gradient": "bias_act_gradient",
    "upfirdn2d": "upfirdn2d",
    "modulated_conv2d": "convolve",
    "soft_histogram": "cell_moments",
    "soft_histogram's gradient": "cell_polynomial",
    "noise": "keyed_noise",
}
_MEND = """\
To mend it, install a C++17 compiler (Debian or Ubuntu: apt install g++; macOS: xcode-select
--install), then install again from the source folder, with -v to see the compiler's messages:
    pip install -v --force-reinstall --no-deps --no-cache-dir ."""


def doctor() -> None:
    """Show which kernels run on this machine, and why."""
    import torch

    from ganblot_fast.ops import cpu_backend

    typer.echo(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    if failure := cpu_backend.load_failure():
        typer.echo(f"CPU: the slower PyTorch reference, because {failure}.\n{_MEND}")
    else:
        typer.echo(f"CPU: compiled kernels ({cpu_backend.instruction_sets()[-1]})")
    if not torch.cuda.is_available():
        typer.echo("GPU: none found")
        return
    from ganblot_fast.ops import gpu_auto, gpu_table

    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_name(index)
        chooser = gpu_auto.chooser(torch.device("cuda", index))
        table = gpu_table.path_for(card) if chooser.measured else "none; see bench/gpu_check.py"
        typer.echo(f"GPU {index}: {card}\n  measured table: {table}")
        for line in _choices(chooser):
            typer.echo(line)


def _choices(chooser: "Chooser") -> Iterator[str]:
    """Each op's backends. Any that is named has just passed its check on the card."""
    import torch

    from ganblot_fast.ops.gpu_table import LAYOUTS, Case

    for op, primitive in _OPS.items():
        dtypes = [torch.float32] if primitive == "keyed_noise" else [torch.float32, torch.float16]
        has_layout = not primitive.startswith(("cell", "keyed"))
        layouts = LAYOUTS.values() if has_layout else [torch.contiguous_format]
        cases = [Case(primitive, *kind) for kind in product(dtypes, layouts)]
        cases += [case for case in chooser.measured if case.primitive == primitive]
        groups: dict[tuple[str, str], list[str]] = {}
        with warnings.catch_warnings(action="ignore"):  # the lines below say the same
            for case in dict.fromkeys(cases):
                groups.setdefault(chooser.explain(case), []).append(case.variant)
        for (name, reason), variants in groups.items():
            yield f"  {op}: {name} ({reason})"
            if len(groups) > 1:
                yield from (f"      {variant}" for variant in variants)
