"""bench/gpu_check.py without a GPU: the dry run, and what it does when a job goes wrong."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gpu_check
import gpu_jobs
import gpu_tiles
import pytest
import torch
from gpu_worker import Worker

from ganblot_fast.ops import gpu_backends, gpu_table, reference_backend
from ganblot_fast.ops.self_check import PRIMITIVES

pytest.importorskip("triton")

COMMAND = [sys.executable, Path(__file__).parents[1] / "bench/gpu_check.py"]


def shell(script):
    return ["sh", "-c", script]


def sends(**message):
    return f"echo '{json.dumps(message)}' >> $GPU_CHECK_MESSAGES"


@pytest.fixture
def runner(tmp_path):
    return gpu_jobs.Runner(tmp_path, tmp_path / "report.json", tmp_path, dry_run=True)


def test_the_dry_run_writes_a_report_and_a_table_that_auto_reads(tmp_path, monkeypatch):
    monkeypatch.setenv("GANBLOT_GPU_TABLES", str(tmp_path / "tables"))
    subprocess.run([*COMMAND, "--dry-run", "--out", tmp_path], check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["dry_run"] and list(report["parts"]) == ["survey", *gpu_check.PARTS]
    assert all(part["finished"] and not part["problems"] for part in report["parts"].values())
    assert report["parts"]["tests"]["passed"] > 0
    assert {case["part"] for case in report["cases"]} == {*gpu_check.PARTS} - {"build", "tests"}
    for case in report["cases"]:
        assert min([case["ours_ms"], *case["baselines_ms"].values()]) > 0
        assert 0 <= case["error"] < 2e-2, case["name"]
    assert {target["of"] for case in report["cases"] for target in case.get("targets", ())} == {
        *("a copy's bandwidth", "speed-up", "images/s", "seconds", "grey levels from fp32")
    }

    assert not (tmp_path / "tables").exists()  # where a real run puts its table
    card = report["machine"]["card"]
    (tmp_path / "tables").mkdir()
    (tmp_path / "table.json").rename(gpu_table.path_for(card))
    table = gpu_table.load(card)
    assert {case.primitive for case in table} == set(PRIMITIVES)
    assert set().union(*table.values()) == set(gpu_backends.NAMES) - {"cuda"}


def test_without_a_card_it_says_so(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [*COMMAND, "ops", "--out", tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "no CUDA device" in done.stdout


def test_a_crash_keeps_what_was_sent_and_stops_no_other_job(runner):
    crash = shell(f"{sends(passed='first')}; echo illegal address; kill -KILL $$")
    with runner.within("tiles", math.inf):
        assert runner.run([crash, shell(sends(passed="second"))]) == ["first", "second"]
        part = json.loads(runner.report_path.read_text())["parts"]["tiles"]
    assert part["passed"] == 2 and not part["finished"]
    (problem,) = part["problems"]
    assert problem.endswith("ended with status -9: illegal address")


def test_a_job_that_hangs_is_stopped_with_its_children(runner, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with runner.within("tests", 1):
        runner.run([shell(f"(echo started; sleep 100; echo survived) > {pipe} & wait"), ["true"]])
    os.set_blocking(reader, True)
    with open(reader) as output:  # which ends once no process holds the pipe
        assert output.read() == "started\n"
    unstarted, stopped = runner.report["parts"]["tests"]["problems"]
    assert "1 jobs" in unstarted and "ran out of time" in stopped


def test_a_wrong_kernel_is_reported_and_the_sweep_goes_on(tmp_path, monkeypatch):
    broken = mock.Mock(wraps=reference_backend)
    broken.bias_act.side_effect = lambda x, *_: torch.zeros_like(x)
    monkeypatch.setattr(gpu_backends, "load", lambda name: broken)
    worker, sent = Worker(tmp_path, tmp_path, dry_run=True), []
    monkeypatch.setattr(worker, "send", lambda **message: sent.append(message))
    gpu_tiles.check(worker, "cuda", 0, 1)
    problems = [message["problem"] for message in sent if "problem" in message]
    assert len(problems) == 4 and all(text.startswith("cuda on bias_act ") for text in problems)
    gpu_tiles.measure(worker, [message["passed"] for message in sent if "passed" in message])
    timed = json.loads((tmp_path / "table.json").read_text())["ms"]
    assert {name.split()[0] for name in timed} == set(PRIMITIVES) - {"bias_act"}
