"""Time N×M synthesis beside eager PyTorch, torch.compile and OpenVINO. See docs/speed.md."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import contestant
import numpy as np
import torch
from baselines import BASELINES
from workload import DTYPES, MALLOC, Workload, fp64_images

from ganblot_fast.model.config import PRESETS
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.ops import cpu_backend

OURS = "ganblot-fast"
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-3}
MIN_SECONDS = 4  # quick cases get more rounds, until they have run this long


class Field:
    """The contestants' processes."""

    def __init__(
        self, stack: ExitStack, names: list[str], workload: Workload, threads: int
    ) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        starts = [p.submit(contestant.start, n, workload, threads) for n, p in self.pools.items()]
        for start in starts:
            start.result()

    def in_turn(self, method: str, *arguments: Any) -> dict[str, Any]:
        results = {}
        for name, pool in self.pools.items():
            time.sleep(0.05)  # the last contestant's threads spin for a while
            results[name] = pool.submit(contestant.call, method, *arguments).result()
        return results

    def together(self, method: str) -> dict[str, Any]:
        calls = {name: pool.submit(contestant.call, method) for name, pool in self.pools.items()}
        return {name: call.result() for name, call in calls.items()}

    def median_ms(self, rounds: int, method: str, *arguments: Any) -> dict[str, float]:
        samples: list[dict[str, float]] = []
        begin = time.perf_counter()
        while len(samples) < rounds or time.perf_counter() - begin < MIN_SECONDS * (rounds > 1):
            samples.append(self.in_turn(method, *arguments))
        return {name: 1e3 * statistics.median(s[name] for s in samples) for name in self.pools}


def check_outputs(field: Field, workload: Workload) -> float:
    """Our error against the fp64 reference. Stops if any contestant is wrong."""
    last = workload.masks - 1
    picked = sorted({0, workload.styles - 1})  # fp64 is slow; all styles are compared with ours
    mask = torch.from_numpy(workload.layouts()[last])
    exact = fp64_images(
        workload.model(), mask, workload.codes()[picked], workload.keys(last)[picked]
    )
    outputs, errors = field.in_turn("outputs"), {}
    for name, (images, grey) in outputs.items():
        errors[name] = _error(images[picked], exact.numpy())
        levels = np.abs(grey[picked].astype(int) - to_grey(exact).numpy()).max()
        print(f"  {name:14} error {errors[name]:.1e}, grey levels off by at most {levels}")
        worst = max(errors[name], _error(images, outputs[OURS][0]))
        # The baselines also sum the image in fp16, which is faster and a little less exact.
        slack = 1 if name == OURS or workload.dtype == "fp32" else 3
        if not (worst <= slack * TOLERANCES[workload.dtype] and levels <= slack):
            sys.exit(f"{name} gives wrong images, so nothing was timed")
    return errors[OURS]


def report(
    name: str, workload: Workload, times: dict[str, float], peaks: dict[str, Any], error: float
) -> dict[str, Any]:
    print(f"\n{name:16} {'images/s':>9} {'ms':>9} {'peak MB':>8} {'ours is':>8}")
    for who, ms in times.items():
        rate = 1e3 * workload.masks * workload.styles / ms
        peak = f"{peaks[who]:.0f}" if peaks[who] else "-"
        ratio = "" if who == OURS else f"{ms / times[OURS]:.2f}×"
        print(f"  {who:14} {rate:9.1f} {ms:9.1f} {peak:>8} {ratio:>8}")
    baselines = {who: ms for who, ms in times.items() if who != OURS}
    print(f"  {min(baselines.values()) / times[OURS]:.2f}× the fastest baseline", flush=True)
    return {
        "name": name,
        "ours_ms": times[OURS],
        "baselines_ms": baselines,
        "error": error,
        "peak_mb": peaks,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--preset", choices=PRESETS, default="base", help="the model's size")
    add("--masks", type=_positive, default=8, help="N")
    add("--styles", type=_positive, default=8, help="M")
    add("--height", type=_positive, default=256, help="pixels")
    add("--width", type=_positive, default=256, help="pixels")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="where all contestants run")
    add("--dtype", choices=DTYPES, default="fp32", help="of the features; fp16 is for a GPU")
    add("--threads", type=_positive, default=torch.get_num_threads(), help="for each contestant")
    add("--rounds", type=_positive, default=3, help="timings of each contestant, at least")
    add("--baselines", nargs="+", choices=BASELINES, default=list(BASELINES), help="the rivals")
    add("--engine-only", action="store_true", help="skip files to files, which downloads CLIP")
    add("--default-malloc", action="store_true", help="leave glibc's allocator as it is")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if min(options.height, options.width) < 8:
        parser.error("--height and --width must be at least 8")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")
    if options.device == "cuda":
        if not torch.cuda.is_available():
            parser.error("torch finds no CUDA device")
        options.baselines = [name for name in options.baselines if name != "openvino"] or ["eager"]
    elif failure := cpu_backend.load_failure():
        parser.error(f"{failure}; see `ganblot doctor`")
    if "openvino" in options.baselines and not find_spec("openvino"):
        parser.error('OpenVINO is missing: pip install ".[bench]", or choose --baselines')
    return options


def main() -> None:
    options, begin = parse_arguments(), time.perf_counter()
    workload = Workload(*(getattr(options, field.name) for field in fields(Workload)))
    if not options.default_malloc:
        os.environ.update(MALLOC)
    kernels = cpu_backend.instruction_sets()[-1] if options.device == "cpu" else "cuda"
    print(f"{workload}\n{options.threads} threads, {kernels}, torch {torch.__version__}")
    results: dict[str, Any] = {**vars(workload), "threads": options.threads, "cases": []}

    def record(name: str, times: dict[str, float]) -> None:
        results["cases"].append(
            report(name, workload, times, field.together("peak_megabytes"), error)
        )
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))

    with ExitStack() as stack:
        field = Field(stack, [OURS, *options.baselines], workload, options.threads)
        print("Compiling the baselines and finding their best settings", flush=True)
        tuned = field.in_turn("tune")
        results["settings"] = {name: tuned[name][0] for name in options.baselines}
        print(f"  {results['settings']}\nChecking against the fp64 reference", flush=True)
        field.together("reset_peak")
        error = check_outputs(field, workload)  # which also warms every contestant up
        record("engine", field.median_ms(options.rounds, "time_engine"))
        if not options.engine_only:
            inputs = Path(stack.enter_context(TemporaryDirectory()))
            workload.write_inputs(inputs)
            field.together("load_clip")
            field.together("reset_peak")
            record("files to files", field.median_ms(options.rounds, "time_files", inputs))
    compiling = sum(seconds for _, seconds in tuned.values())
    print(f"\n{time.perf_counter() - begin - compiling:.0f} s, and {compiling:.0f} s compiling")


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    main()
