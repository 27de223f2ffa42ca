"""One of gpu_check's processes: `gpu_worker.py MODULE FUNCTION JSON...`, and what they share."""

import json
import os
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ganblot_fast.ops import cpu_backend, gpu_backends
from ganblot_fast.ops.self_check import describe

_ROUNDS, _REPLAYS = 5, 5


class Worker:
    def __init__(self, out: str, scratch: str, dry_run: bool) -> None:
        self.out, self.scratch, self.dry_run = Path(out), Path(scratch), dry_run
        self.device = torch.device("cpu" if dry_run else "cuda:0")

    @property
    def card(self) -> str:
        return "no card (dry run)" if self.dry_run else torch.cuda.get_device_name(self.device)

    def send(self, **message: Any) -> None:
        with open(os.environ["GPU_CHECK_MESSAGES"], "a") as messages:
            messages.write(json.dumps(message) + "\n")

    def send_case(self, name: str, times: Mapping[str, float], error: float, **more: Any) -> None:
        """`times` has "ours" and the baselines."""
        baselines = {who: ms for who, ms in times.items() if who != "ours"}
        case = {"name": name, "ours_ms": times["ours"], "baselines_ms": baselines, "error": error}
        self.send(case=case | more)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """An exception spoils only this case."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.send(problem=f"{name}: {describe(error)}")

    def wall_ms(self, call: Callable[[], object]) -> float:
        self._synchronize()
        begin = time.perf_counter()
        call()
        self._synchronize()
        return 1e3 * (time.perf_counter() - begin)

    def median_ms(self, calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
        """Contestants take turns as CUDA graphs, so that Python's launches are not timed."""
        if self.dry_run:
            return {name: self.wall_ms(call) for name, call in calls.items()}
        graphs = {name: _capture(call) for name, call in calls.items()}
        rounds = [{name: _replay_ms(graphs[name]) for name in calls} for _ in range(_ROUNDS)]
        return {name: statistics.median(times[name] for times in rounds) for name in calls}

    def _synchronize(self) -> None:
        if not self.dry_run:
            torch.cuda.synchronize()


def _capture(call: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # which also restores the stream after a failed capture
        call()  # compiles, checks and chooses algorithms
        with torch.cuda.graph(graph, stream=stream):
            call()
    return graph


def _replay_ms(graph: torch.cuda.CUDAGraph) -> float:
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # the card is busy while the rest is queued
    begin.record()
    for _ in range(_REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / _REPLAYS


def survey(worker: Worker) -> None:
    if not (worker.dry_run or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA device; --dry-run needs none")
    absent = {"reference", "cuda"} if worker.dry_run else {"reference"}
    machine = {
        "card": worker.card,
        "gpu_gib": 0 if worker.dry_run else torch.cuda.mem_get_info()[0] >> 30,
        "cores": len(os.sched_getaffinity(0)),
        "torch": torch.__version__,
        "triton": version("triton"),
        "backends": [name for name in gpu_backends.NAMES if name not in absent],
    }
    worker.send(machine=machine)


def load_libraries(worker: Worker) -> None:
    """setup.py succeeds even if a library does not build."""
    failures = {"cpu": cpu_backend.load_failure()}
    for name in ("triton",) if worker.dry_run else ("triton", "cuda"):
        backend = gpu_backends.load(name)
        failures[name] = backend if isinstance(backend, str) else None
    for name, failure in failures.items():
        worker.send(**{"problem": failure} if failure else {"passed": name})


def main() -> None:
    module, function, *arguments = sys.argv[1:]
    worker = Worker(**json.loads(os.environ["GPU_CHECK_SETTINGS"]))

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        print(message)
        if "ganblot doctor" in str(message):  # something else is timed in a kernel's place
            worker.send(problem=str(message))

    warnings.showwarning = show_warning
    getattr(import_module(module), function)(worker, *map(json.loads, arguments))


if __name__ == "__main__":
    main()
