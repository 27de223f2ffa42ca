import hashlib
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from ganblot_fast import GanBlot
from ganblot_fast.cli.main import main
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.tables import read_csv
from ganblot_fast.synthesis import dataset


@pytest.fixture
def synth(checkpoint, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, and returns its exit status or error message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        options = ["--checkpoint", str(checkpoint), "--out", "out", *arguments]
        monkeypatch.setattr(sys, "argv", ["ganblot", "synth", *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def save_masks(folder, names):
    for name, mask in zip(names, draw_layouts(len(names), 33, 50), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(folder / name)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_are_labelled_and_equal_the_python_api(synth, checkpoint, tmp_path):
    save_masks(tmp_path / "masks", ["a.png", "b é.png"])
    save_masks(tmp_path / "styles", ["=s.png"])
    assert synth("--masks", "masks", "--styles", "styles", "--seed", "3") == 0
    rows = read_csv("out/manifest.csv")
    assert [row["file_name"] for row in rows] == ["images/a__=s.png", "images/b é__=s.png"]
    assert ",'=s.png," in (tmp_path / "out/manifest.csv").read_text()
    expected = GanBlot.load(checkpoint).synthesize("masks", "styles", seed=3)
    for row, (pixels,) in zip(rows, expected, strict=True):
        image = Image.open(tmp_path / "out" / row["file_name"])
        assert np.array_equal(image, pixels)
        assert (image.text["mask"], image.text["style"]) == (row["mask"], "=s.png")
        assert image.text["seed"] == "3"
        assert (
            image.text["checkpoint_sha256"] == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
        )
    for path in (tmp_path / "out").rglob("*.png"):
        description = ElementTree.fromstring(Image.open(path).info["xmp"])[0][0]
        label = description.get("{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}DigitalSourceType")
        assert label == "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"


def test_equal_and_long_stems_get_distinct_names(synth, tmp_path):
    names = ["a.png", "a.tif", "sub/A.png", "a-2.png", "x" * 240 + "1.png", "x" * 240 + "2.png"]
    save_masks(tmp_path / "masks", names)
    assert synth("--masks", "masks") == 0
    assert len({path.name.lower() for path in (tmp_path / "out/images").iterdir()}) == 6 * 3


def test_the_same_job_is_completed_and_another_is_refused(synth, tmp_path):
    assert synth() == 0
    whole = contents(tmp_path)
    assert len(whole) == 8 * 3 + 3
    (tmp_path / "out/images/layout2__style3.png").unlink()
    assert synth() == 0
    assert "other masks, styles, seed or checkpoint" in synth("--seed", "1")
    assert contents(tmp_path) == whole


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--masks", "empty"], "empty: no PNG"),
        (["--styles", "missing"], "missing: no such"),
        (["--styles", "bad"], "cut.png"),
        (["--masks", "bad"], "cut.png"),
        (["--checkpoint", "bad/cut.png"], "damaged checkpoint"),
        (["--out", "bad"], "not an empty folder"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(synth, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    save_masks(tmp_path / "bad", ["good.png"])
    (tmp_path / "bad/cut.png").write_bytes((tmp_path / "bad/good.png").read_bytes()[:60])
    before = sorted(tmp_path.rglob("*"))
    message = synth(*arguments)
    assert cause in message
    assert "\n" not in message
    assert sorted(tmp_path.rglob("*")) == before


def test_a_full_disk_leaves_nothing_behind(synth, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(dataset, "write_csv", fail)
    assert "No space left" in synth()
    assert not list(tmp_path.iterdir())


def test_help_does_not_import_torch():
    script = "import sys, ganblot_fast.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
