import subprocess
import sys
from pathlib import Path

import pytest

from ganblot_fast.cli.main import main

SCRIPT = """
import multiprocessing, sys
import torch
from neighbour import Generator, fma

def report():
    net, w = Generator(), torch.randn(1, 8)
    net(w)
    fma.fma = None  # which the layers' own code calls
    print(__name__, len(net(w)), flush=True)

if __name__ == "__main__":
    print(sys.argv[1:])
    report()
    worker = multiprocessing.get_context("spawn").Process(target=report)
    worker.start()
    worker.join()
    open("no such file")
"""


def test_a_script_and_its_workers_run_fused(write):
    write("torch_utils/__init__.py")
    write("torch_utils/ops/bias_act.py", "raise RuntimeError('this would start a compiler')")
    write("neighbour.py", (Path(__file__).parent / "networks/nvlabs_style.py").read_text())
    command = [sys.executable, "-c", "from ganblot_fast.cli.main import main; main()", "run"]
    arguments = ["--ops", "mine", "--help", "-x", "--", "a b"]
    command += ["--ops", "nvlabs", "--frozen", write("script.py", SCRIPT), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == [str(arguments), "__main__ 1", "__mp_main__ 1"]
    assert done.returncode == 1
    assert 'open("no such file")' in done.stderr and "FileNotFoundError" in done.stderr


def test_a_missing_script_is_one_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ganblot", "run", "--ops", "nvlabs", "absent.py"])
    with pytest.raises(SystemExit, match=r"^error: absent\.py is not a file$"):
        main()
