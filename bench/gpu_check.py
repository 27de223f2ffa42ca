"""Build, test, tune and time the GPU kernels on this machine's card. See docs/gpu.md."""

import argparse
import json
import math
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from gpu_jobs import Runner

# In order, with their weights in sharing the time. What one leaves goes to those after it.
PARTS = {
    "build": 100,
    "tests": 90,
    "tiles": 65,
    "ops": 25,
    "synthesis": 50,
    "pngs": 45,
    "training": 35,
    "compiled": 60,
}
SECONDS = 460
IMAGES_PER_SECOND, SPEED_UP = 13_000, 2


class Check:
    """Each part is a method. The work is done in other processes, which a bad kernel may kill."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.dry_run = runner, runner.dry_run
        self.machine = runner.report["machine"]
        # Compiling takes a core, and a check in fp64 takes gigabytes of the card.
        self.lanes = max(1, min(self.machine["cores"], self.machine["gpu_gib"] // 5))

    def build(self) -> None:
        # A dry run only has setup.py look for its compilers.
        arguments = ["--version"] if self.dry_run else ["build_ext", "--inplace"]
        self.runner.run([[sys.executable, "setup.py", *arguments]], share=0.9)
        self.runner.work([("gpu_worker", "load_libraries")])

    def tests(self) -> None:
        shards = {"triton": 1}
        if not self.dry_run:  # most of the time goes to Triton's compiler
            shards = {"cuda": 2, "auto": 1, "triton": max(1, self.lanes - 3)}
        jobs = [("gpu_tests", "run", name, i, n) for name, n in shards.items() for i in range(n)]
        self.runner.work(jobs, self.lanes)

    def tiles(self) -> None:
        names = self.machine["backends"]
        shards = max(1, self.lanes // len(names))
        jobs = [("gpu_tiles", "check", name, i, shards) for name in names for i in range(shards)]
        lanes = self.machine["cores"] if self.dry_run else self.lanes
        # Timing has the card to itself, and runs only kernels that proved right.
        right = self.runner.work(jobs, lanes, share=0.7)
        self.runner.work([("gpu_tiles", "measure", right)])

    def ops(self) -> None:
        self.runner.work([("gpu_ops", "measure")])

    def synthesis(self) -> None:
        if not self.dry_run:
            self._synthesize("fp16", ["eager"], share=0.6)
        self._synthesize("fp32", ["eager"])

    def pngs(self) -> None:
        self.runner.work([("gpu_model", "write_pngs")])

    def training(self) -> None:
        self.runner.work([("gpu_model", "train")])

    def compiled(self) -> None:
        """Last, since max-autotune may take all the time that there is."""
        self._synthesize("fp16", ["eager"] if self.dry_run else ["eager", "torch.compile"])

    def _synthesize(self, dtype: str, baselines: list[str], share: float = 1) -> None:
        sizes = "--device cuda --masks 4 --styles 256"
        if self.dry_run:
            sizes = "--preset small --masks 1 --styles 2 --height 16 --width 16 --rounds 1"
        path = self.runner.scratch / f"{self.runner.part}-{dtype}.json"
        command = [sys.executable, "bench/synth_throughput.py", *sizes.split(), "--engine-only"]
        command += ["--dtype", dtype, "--json", str(path), "--baselines", *baselines]
        self.runner.run([command], share=share)
        if not path.exists():
            return
        results = json.loads(path.read_text())
        for case in results["cases"]:
            rate = 1e3 * results["masks"] * results["styles"] / case["ours_ms"]
            ratio = min(case["baselines_ms"].values()) / case["ours_ms"]
            case |= {"name": f"synthesis {dtype}, beside {' and '.join(baselines)}"}
            if dtype == "fp16":
                case["targets"] = [{"of": "images/s", "least": IMAGES_PER_SECOND, "reached": rate}]
            if self.runner.part == "compiled":
                case["targets"].append({"of": "speed-up", "least": SPEED_UP, "reached": ratio})
            self.runner.record({"case": case | {"images_per_second": rate}})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--out", type=Path, default=Path("out/gpu_check"), help="for the report, table and log")
    add("--json", type=Path, metavar="FILE", help="the report, if not OUT/report.json")
    add("--seconds", type=float, help=f"for all parts: {SECONDS}, or no limit in a dry run")
    add("--dry-run", action="store_true", help="tiny sizes on the CPU; its times mean nothing")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {', '.join(sorted(unknown))}: choose from {', '.join(PARTS)}")
    if options.seconds is None:
        options.seconds = math.inf if options.dry_run else SECONDS
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    return options


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are stopped too
    end = time.monotonic() + options.seconds
    parts = [part for part in PARTS if part in (options.parts or PARTS)]
    with TemporaryDirectory() as scratch:
        report = options.json or options.out / "report.json"
        runner = Runner(options.out.resolve(), report, Path(scratch), options.dry_run)
        with runner.within("survey", options.seconds):
            runner.work([("gpu_worker", "survey")])
        if "machine" not in runner.report:
            sys.exit("Nothing was checked.")
        check = Check(runner)
        for index, part in enumerate(parts):
            share = PARTS[part] / sum(PARTS[later] for later in parts[index:])
            with runner.within(part, share * (end - time.monotonic())):
                getattr(check, part)()
    failed = [name for name, part in runner.report["parts"].items() if part["problems"]]
    print(f"\nThe report is {report}.", flush=True)
    if failed:
        sys.exit(f"There were problems in: {', '.join(failed)}. See {runner.log}.")


if __name__ == "__main__":
    main()
