"""Runs gpu_check's processes against the clock, and keeps its report up to date on disk."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
FORMAT_VERSION = 1

Message = dict[str, Any]


class Job:
    """A process, which may append messages to the file named by GPU_CHECK_MESSAGES."""

    def __init__(
        self, command: Sequence[str], stem: Path, environment: dict[str, str], own_group: bool
    ) -> None:
        self.name, self.own_group = " ".join(command[1:])[:100], own_group
        self.output, self._messages = stem.with_suffix(".log"), stem.with_suffix(".jsonl")
        self._messages.touch()
        self._read = 0
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment | {"GPU_CHECK_MESSAGES": str(self._messages)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0 if own_group else None,
            )

    def new_messages(self) -> list[Message]:
        lines = self._messages.read_text().split("\n")[self._read : -1]  # the last is unfinished
        self._read += len(lines)
        return [json.loads(line) for line in lines]

    def stop(self) -> None:
        if self.own_group:  # which takes its compilers and pools with it
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()


class Runner:
    def __init__(self, out: Path, report_path: Path, scratch: Path, dry_run: bool) -> None:
        self.report_path, self.scratch, self.dry_run = report_path, scratch, dry_run
        self.out, self.log = out, out / "log.txt"
        for folder in (out, report_path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")
        self.report: Message = {"format": FORMAT_VERSION, "dry_run": dry_run}
        self.report |= {"parts": {}, "cases": []}
        self.part, self._deadline, self._numbers = "", math.inf, count()
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self._environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
        self._environment["TRITON_INTERPRET"] = str(int(dry_run))
        if dry_run:
            self._environment["CUDA_VISIBLE_DEVICES"] = ""

    @contextmanager
    def within(self, part: str, seconds: float) -> Iterator[None]:
        """What runs inside belongs to `part`, and is stopped after `seconds`."""
        print(f"\n{part}", flush=True)
        begin = time.monotonic()
        self.part, self._deadline = part, begin + seconds
        entry: Message = {"finished": False, "passed": 0, "problems": []}
        self.report["parts"][part] = entry
        self._save()
        yield
        entry |= {"finished": True, "seconds": round(time.monotonic() - begin, 1)}
        self._save()
        passed = f"{entry['passed']} checks passed, " if entry["passed"] else ""
        print(f"  {passed}{len(entry['problems'])} problems, {entry['seconds']} s", flush=True)

    def work(self, calls: Sequence[Sequence[Any]], lanes: int = 1, share: float = 1) -> list[Any]:
        """Run each (module, function, *arguments) through gpu_worker.py."""
        settings = {"out": str(self.out), "scratch": str(self.scratch), "dry_run": self.dry_run}
        self._environment["GPU_CHECK_SETTINGS"] = json.dumps(settings)
        worker = [sys.executable, "bench/gpu_worker.py"]
        commands = [[*worker, *call[:2], *map(json.dumps, call[2:])] for call in calls]
        return self.run(commands, lanes, share)

    def run(self, commands: list[list[str]], lanes: int = 1, share: float = 1) -> list[Any]:
        """Run `lanes` at a time, for a share of the part's remaining time. Returns what passed."""
        deadline = time.monotonic() + share * (self._deadline - time.monotonic())
        environment = self._environment | ({"OMP_NUM_THREADS": "1"} if lanes > 1 else {})
        waiting, running, passed = list(commands), list[Job](), []
        try:
            while waiting or running:
                is_late = time.monotonic() > deadline
                if is_late and waiting:
                    self.record({"problem": f"no time was left to start {len(waiting)} jobs"})
                    waiting.clear()
                while waiting and len(running) < lanes:
                    stem = self.scratch / str(next(self._numbers))
                    running.append(Job(waiting.pop(0), stem, environment, deadline < math.inf))
                time.sleep(0.1)
                for job in list(running):
                    status = job.process.poll()
                    for message in job.new_messages():
                        self.record(message)
                        passed += [message["passed"]] if "passed" in message else []
                    if status is not None or is_late:
                        running.remove(job)
                        self._close(job, status)
        finally:
            for job in running:
                job.stop()
        return passed

    def record(self, message: Message) -> None:
        part = self.report["parts"][self.part]
        if "machine" in message:
            self.report["machine"] = message["machine"]
            print(f"  {message['machine']}", flush=True)
        if "passed" in message:
            part["passed"] += 1
        if "skipped" in message:
            part.setdefault("skipped", []).append(message["skipped"])
        if "problem" in message:
            part["problems"].append(message["problem"])
            print(f"  PROBLEM {message['problem']}", flush=True)
        if case := message.get("case"):
            for target in case.get("targets", ()):
                least, most = target.get("least", 0), target.get("most", math.inf)
                target["met"] = least <= target["reached"] <= most
            self.report["cases"].append({"part": self.part, **case})
            print(f"  {case['name']}{'' if self.dry_run else _figures(case)}", flush=True)
        self._save()

    def _close(self, job: Job, status: int | None) -> None:
        job.stop()
        output = job.output.read_text(errors="replace")
        with self.log.open("a") as log:
            log.write(f"==== {self.part}: {job.name}\n{output}\n")
        if status != 0:
            ending = "ran out of time" if status is None else f"ended with status {status}"
            last_line = output.strip().rpartition("\n")[2][-300:]
            self.record({"problem": f"{job.name} {ending}: {last_line}"})

    def _save(self) -> None:
        partial = self.report_path.with_suffix(".partial")
        partial.write_text(json.dumps(self.report, indent=1))
        partial.replace(self.report_path)


def _figures(case: Message) -> str:
    times = {case.get("fastest", "ours"): case["ours_ms"], **case["baselines_ms"]}
    words = [f"{name} {ms:.3g} ms" for name, ms in times.items()]
    for target in case.get("targets", ()):
        verdict = "met" if target["met"] else "MISSED"
        words.append(f"{target['of']} {target['reached']:.5g} ({verdict})")
    return ": " + ", ".join(words)
