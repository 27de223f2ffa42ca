"""Kills, full disks, changed inputs and several processes, each against one unbroken run."""

import errno
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from ganblot_fast import GanBlot, backend
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import load_checkpoint, save_checkpoint
from ganblot_fast.model.processes import Processes
from ganblot_fast.synthesis import job, writer
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.output import Output

JOB = ["--layouts", "12", "--size", "40x16", "--count", "30", "--device", "cpu"]
COMMAND = "from ganblot_fast.cli.main import main; main()"
# Forks before torch has started a thread, so that the imports are paid for once.
KILLED_AT_RENAMES = """
import os, signal, threading
import ganblot_fast.synthesis.writer
from ganblot_fast.cli.main import main

for survived in (0, 7, 15, 9, 1, 1):
    if not os.fork():
        renames, replace, in_turn = iter(range(survived)), os.replace, threading.Lock()
        def die_half_way(draft, name):
            with in_turn:
                if next(renames, None) is None:
                    os.truncate(draft, os.path.getsize(draft) // 2)
                    os.kill(os.getpid(), signal.SIGKILL)
                replace(draft, name)
        os.replace = die_half_way
        main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def assert_same_job(files, expected):
    assert files.keys() == expected.keys() and files["manifest.csv"] == expected["manifest.csv"]
    for name in filter(lambda name: name.endswith(".png"), files):
        one, other = (np.array(Image.open(io.BytesIO(f[name])), int) for f in (files, expected))
        assert np.abs(one - other).max() <= 1


@pytest.fixture
def unbroken(synth):
    assert synth(*JOB, "--out", "unbroken") == 0
    return contents("unbroken")


def run_python(checkpoint, script, *launcher, **environment):
    command = [*launcher, sys.executable, "-c", script, "synth", "--checkpoint", checkpoint]
    return subprocess.run(
        [*command, "--out", "out", *JOB],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=600,
    ).stdout


def test_kills_leave_only_whole_files_and_the_job_is_finished(synth, checkpoint, unbroken):
    assert run_python(checkpoint, KILLED_AT_RENAMES).split() == [str(-signal.SIGKILL)] * 6
    left = {name: data for name, data in contents("out").items() if ".partial" not in name}
    assert left.keys() == unbroken.keys() - {"manifest.csv"} and left.items() <= unbroken.items()
    assert synth(*JOB) == 0
    assert contents("out") == unbroken


@pytest.mark.parametrize("room", [0, 11, 31, 33])  # for job.json, 30 images and 3 summaries
def test_after_a_full_disk_the_same_command_finishes(synth, unbroken, room):
    add, files = Output.add, iter(range(room))

    def fill_up(draft):
        Path(draft).write_bytes(b"\x89PNG")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def add_while_there_is_room(output, name, write):
        add(output, name, fill_up if next(files, None) is None else write)

    with mock.patch.object(Output, "add", add_while_there_is_room):
        assert "No space left" in synth(*JOB)
    assert contents("out").items() <= unbroken.items() and "manifest.csv" not in contents("out")
    assert synth(*JOB) == 0
    assert contents("out") == unbroken


def test_a_job_that_fails_before_its_first_image_leaves_the_folder_free(synth):
    with mock.patch.object(Engine, "render", side_effect=InputError("cannot load CLIP")):
        assert "cannot load CLIP" in synth(*JOB)
    assert synth(*JOB, "--seed", "1") == 0


def test_only_missing_images_are_made_again(synth, save_masks, stand_in_clip, monkeypatch):
    monkeypatch.setattr(job, "_BATCH_PAIRS", 2)
    save_masks("masks", ["a.png", "b.png", "c.png"])
    save_masks("styles", ["s.png", "t.png"], as_scans=True)
    inputs = "--masks", "masks", "--styles", "styles"
    assert synth(*inputs) == 0
    whole, neighbour = contents("out"), os.stat("out/images/b__s.png").st_ino
    stand_in_clip.clear()
    os.remove("out/sheet.png")
    assert synth(*inputs) == 0 and not stand_in_clip
    os.truncate("out/images/b__t.png", 0)
    with mock.patch.object(Engine, "render", autospec=True, side_effect=Engine.render) as render:
        assert synth(*inputs) == 0
    assert render.call_count == 1
    assert contents("out") == whole and os.stat("out/images/b__s.png").st_ino == neighbour


@pytest.fixture
def teams(monkeypatch):
    """Any job is then written by two teams of one thread. Gives the calls that started them."""
    monkeypatch.setattr(job, "_BATCH_PAIRS", 2)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    with mock.patch.object(writer, "in_teams", wraps=writer.in_teams) as spy:
        yield spy
    torch.set_num_threads(threads)


def test_teams_give_the_same_images_and_resume(synth, unbroken, teams, save_masks, stand_in_clip):
    assert synth(*JOB) == 0 and teams.call_count == 1
    assert_same_job(contents("out"), unbroken)
    save_masks("masks", [f"{number}.png" for number in range(5)], as_scans=True)
    inputs = "--masks", "masks", "--styles", "masks", "--out", "styled"
    assert synth(*inputs) == 0 and len(stand_in_clip) == 5
    whole = contents("styled")
    os.remove("styled/images/3__1.png")
    assert synth(*inputs) == 0 and teams.call_count == 3
    assert contents("styled") == whole


def test_a_teams_error_is_reported_and_the_threads_are_given_back(synth, teams):
    counts = set()

    def fail(*_):
        counts.add(torch.get_num_threads())
        raise InputError("no room")

    with mock.patch.object(Engine, "render", fail):
        assert "no room" in synth(*JOB)
    with ThreadPoolExecutor(1) as pool:
        assert counts == {1} and pool.submit(torch.get_num_threads).result() == 2


def test_teams_ignore_autocast_and_yield_to_a_backend(synth, teams, save_masks, monkeypatch):
    def encode_strips(strips):
        yield torch.ones(len(strips), 3) @ torch.linspace(-1, 1, 3 * 512).view(3, 512)

    monkeypatch.setattr(GanBlot, "style_encoder", SimpleNamespace(encode_strips=encode_strips))
    save_masks("styles", ["s.png"], as_scans=True)
    inputs = "--layouts", "12", "--size", "40x16", "--styles", "styles", "--device", "cpu"
    assert synth(*inputs) == 0
    with torch.autocast("cpu"):
        assert synth(*inputs, "--out", "cast") == 0
    assert teams.call_count == 2 and contents("cast") == contents("out")
    with backend("reference"):
        assert synth(*inputs, "--out", "forced") == 0
    assert teams.call_count == 2


def test_another_job_is_refused_with_what_differs(synth, save_masks, stand_in_clip, checkpoint):
    save_masks("masks", ["a.png", "b.png"], as_scans=True)
    assert synth("--masks", "masks") == 0
    os.remove("out/images/a__style1.png")
    before, loaded = contents("out"), load_checkpoint(checkpoint)
    save_checkpoint(Path("later"), loaded.synthesizer, loaded.style_codes, step=1)
    shutil.copytree("masks", "edited")
    Image.fromarray(np.eye(33, 50, dtype=bool)).save("edited/b.png")
    save_masks("renamed", ["a.png", "c.png"])
    for option, value, cause in [
        ("--seed", "1", "seed"),
        ("--checkpoint", "later", "checkpoint"),
        ("--masks", "edited", "masks"),
        ("--masks", "renamed", "masks"),
        ("--styles", "masks", "styles"),
        ("--count", "5", "count"),
    ]:
        masks = () if option == "--masks" else ("--masks", "masks")
        assert f"differs in its {cause}" in synth(*masks, option, value)
    assert contents("out") == before
    Path("out/job.json").write_text("[1")
    assert "damaged" in synth("--masks", "masks")


def test_a_second_run_is_refused_while_the_first_writes(synth, unbroken):
    write_summaries, messages = writer._write_summaries, []

    def interrupt(*arguments):
        messages.extend([synth(*JOB), synth(*JOB, "--seed", "1")])
        write_summaries(*arguments)

    with mock.patch.object(writer, "_write_summaries", interrupt):
        assert synth(*JOB) == 0
    assert ["another command is" in message for message in messages] == [True, True]
    assert contents("out") == unbroken


def test_torchrun_shares_out_the_pairs_and_leaves_one_manifest(checkpoint, unbroken):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --no-python"
    torchrun = [sys.executable, "-m", "torch.distributed.run", *options.split()]
    telling = "import os; r = os.replace; os.replace = lambda *paths: (r(*paths), os.write(1, "
    telling += "f\"wrote-{os.environ['RANK']} \".encode())); "
    output = run_python(checkpoint, telling + COMMAND, *torchrun, GLOO_SOCKET_IFNAME="lo")
    assert (output.count("wrote-0"), output.count("wrote-1")) == (15 + 4, 15)
    assert output.count("holds 30 images") == 1
    assert_same_job(contents("out"), unbroken)


def test_a_process_with_other_inputs_or_another_disk_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributed, "barrier", lambda: None)
    with Output(tmp_path / "out", Processes(0, 2)).claimed({"masks": "a"}):
        for folder, cause in [("out", "differs from the first in its masks"), ("own", "shares")]:
            second = Output(tmp_path / folder, Processes(1, 2))
            with pytest.raises(InputError, match=cause), second.claimed({"masks": "b"}):
                pass
