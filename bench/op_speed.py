"""Time each op, forward, backward and at second order, beside plain PyTorch. See docs/speed.md."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import torch
from op_cases import CASES, Case, kornia_histogram_loss
from torch import Tensor
from workload import MALLOC

from ganblot_fast.ops import cpu_backend
from ganblot_fast.ops.gpu_table import LAYOUTS

Run = Callable[[], list[Tensor]]

OURS = "ganblot-fast"
PASSES = ("forward", "backward", "second")
_KORNIA_SIDES = range(257)  # beyond them it needs tens of GB
_ROUNDS, _SECONDS = 3, 0.4  # at least, for each case
_BURST_SECONDS = 0.005


def make_run(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor, kind: str) -> Run:
    """`backward` includes the forward pass. `second` is a gradient penalty's whole step."""

    def run() -> list[Tensor]:
        if kind == "forward":
            with torch.no_grad():
                return [function(*inputs)]
        y = function(*inputs)
        if kind == "backward":
            return list(torch.autograd.grad(y, inputs, grad))
        (slope,) = torch.autograd.grad(y, inputs[0], grad, create_graph=True)
        results = torch.autograd.grad(slope, [grad, *inputs[1:3]], inputs[0], allow_unused=True)
        return [result for result in results if result is not None and result.any()]

    return run


def median_ms(runs: dict[str, Run]) -> dict[str, float]:
    """Contestants take turns. A quick one runs a short burst in its turn."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    rounds, begin = 0, time.perf_counter()
    while rounds < _ROUNDS or time.perf_counter() - begin < _SECONDS:
        rounds += 1
        for name, run in runs.items():
            turn = now = time.perf_counter()
            while now - turn < _BURST_SECONDS:
                run()
                before, now = now, time.perf_counter()
                samples[name].append(now - before)
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def measure(case: Case, options: argparse.Namespace, kornia: bool) -> Iterator[dict[str, Any]]:
    inputs = [x.requires_grad_() for x in case.inputs]
    with torch.no_grad():
        grad = torch.randn_like(case.ours(*inputs)).requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(case.eager, dynamic=False)
    for kind in options.passes:
        functions = {OURS: case.ours, "eager": case.eager}
        if kind != "second" and not options.no_compile:  # which it does not support
            functions["torch.compile"] = compiled
        if kornia and kind == "backward":
            functions["kornia"] = kornia_histogram_loss
        runs = {name: make_run(call, inputs, grad, kind) for name, call in functions.items()}
        pairs = zip(runs[OURS](), runs["eager"](), strict=True)
        error = max(float((ours - eager).norm() / eager.norm()) for ours, eager in pairs)
        # Rounding flips signs at the activation's kink, which moves gradients further.
        if not error <= (2e-5 if kind == "forward" else 2e-2):
            sys.exit(f"the {kind} results differ by {error:.1e}, so they were not timed")
        for name in runs.keys() - {OURS, "eager"}:
            runs[name]()
        times = median_ms(runs)
        yield {"pass": kind, "ours_ms": times.pop(OURS), "baselines_ms": times, "error": error}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    sides = [2**power for power in range(2, 11)]
    add("--ops", nargs="+", choices=CASES, default=list(CASES), help="what to time")
    add("--sides", nargs="+", type=int, choices=sides, default=[4, 32, 256, 1024], help="pixels")
    add("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), help="of the images")
    add("--passes", nargs="+", choices=PASSES, default=list(PASSES), help="orders of derivative")
    add("--no-compile", action="store_true", help="leave torch.compile out")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if failure := cpu_backend.load_failure():
        parser.error(f"{failure}; see `ganblot doctor`")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")
    if "histogram_loss" in options.ops and not find_spec("kornia"):
        parser.error('kornia is missing: pip install ".[bench]", or choose --ops')
    return options


def main() -> None:
    options, begin = parse_arguments(), time.perf_counter()
    if not MALLOC.items() <= os.environ.items():  # glibc reads them only as a process starts
        os.execve(sys.executable, sys.orig_argv, os.environ | MALLOC)
    threads, kernels = torch.get_num_threads(), cpu_backend.instruction_sets()[-1]
    print(f"fp32, {threads} threads, {kernels}, torch {torch.__version__}")
    print(f"{'':42} {'ours, ms':>9}  and how many times as fast it is")
    results: dict[str, Any] = {"threads": threads, "cases": []}
    for op, side, layout in product(options.ops, options.sides, options.layouts):
        is_histogram = op == "histogram_loss"
        if is_histogram and layout != options.layouts[0]:
            continue  # one channel has one layout
        torch.manual_seed(0)
        for row in measure(
            CASES[op](side, layout), options, is_histogram and side in _KORNIA_SIDES
        ):
            name, ours = f"{op} {side}² {layout} {row['pass']}", row["ours_ms"]
            ratios = (f"{who} {ms / ours:.2f}×" for who, ms in row["baselines_ms"].items())
            print(f"{name:42} {ours:9.3f}  {'  '.join(ratios)}", flush=True)
            results["cases"].append({"name": name, **row})
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    print(f"{time.perf_counter() - begin:.0f} s")


if __name__ == "__main__":
    main()
