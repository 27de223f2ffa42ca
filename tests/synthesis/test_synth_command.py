import hashlib
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
from PIL import Image

from ganblot_fast import GanBlot
from ganblot_fast.data.corpus import write_format
from ganblot_fast.data.tables import read_csv


def test_files_are_labelled_and_equal_the_python_api(synth, save_masks, checkpoint, tmp_path):
    save_masks("masks", ["a.png", "b é.png"])
    save_masks("styles", ["=s.png"], as_scans=True)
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


def test_equal_and_long_stems_get_distinct_names(synth, save_masks, tmp_path):
    names = ["a.png", "a.tif", "sub/A.png", "a-2.png", "x" * 240 + "1.png", "x" * 240 + "2.png"]
    save_masks("masks", names)
    assert synth("--masks", "masks") == 0
    assert len({path.name.lower() for path in (tmp_path / "out/images").iterdir()}) == 6 * 3


@pytest.mark.parametrize(
    ("options", "masks", "rows"),
    [("--count 40", 14, 40), ("--layouts 30 --count 7", 7, 7), ("--layouts 2", 2, 6)],
)
def test_a_count_of_drawn_layouts_loads_with_pandas(synth, tmp_path, options, masks, rows):
    assert synth(*options.split(), "--size", "70x20", "--lanes", "2-4") == 0
    table = pandas.read_csv("out/manifest.csv")
    assert len(table) == len(table.drop_duplicates(["mask", "style"])) == rows
    assert table["mask"].nunique() == masks
    assert np.ptp(table["style"].value_counts()) <= 1
    assert set(table["file_name"]) == {f"images/{name}" for name in os.listdir("out/images")}
    assert {Image.open(f"out/{name}").size for name in table["file_name"]} == {(70, 20)}


@pytest.mark.parametrize("name", ["latest.png", "test 1.png"])
def test_the_folder_loads_with_imagefolder(synth, save_masks, capsys, monkeypatch, name):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    names = ["=1 é.png", "a\\b::c.png", name]
    save_masks("masks", names)
    assert synth("--masks", "masks") == 0
    is_advised = "data_files='out/metadata.jsonl'" in capsys.readouterr().out
    assert is_advised == name.startswith("test")
    source = {"data_files": "out/metadata.jsonl"} if is_advised else {"data_dir": "out"}
    (samples,) = datasets.load_dataset("imagefolder", cache_dir="cache", **source).values()
    assert list(samples["mask"]) == [mask for mask in names for _ in range(3)]
    for sample, row in zip(samples, read_csv("out/manifest.csv"), strict=True):
        assert np.array_equal(sample["image"], Image.open(f"out/{row['file_name']}"))


@pytest.mark.parametrize("count", [[], ["--count", "50"]])
def test_the_sheet_is_a_sample_in_which_wide_masks_stay_readable(synth, count):
    assert synth("--layouts", "20", "--size", "1024x16", *count) == 0
    width, height = Image.open("out/sheet.png").size
    assert width < 1600 and 8 * (16 + 14) < height < 400


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--masks", "empty"], "empty: no PNG"),
        (["--styles", "missing"], "missing: no such"),
        (["--styles", "bad"], "cut.png"),
        (["--masks", "bad"], "cut.png"),
        (["--checkpoint", "bad/cut.png"], "damaged checkpoint"),
        (["--out", "bad"], "not an empty folder"),
        (["--out", "bad/good.png"], "not an empty folder"),
        (["--styles", "."], "would be read as inputs"),
        (["--count", "0"], "give 1 to 24"),
        (["--count", "7", "--layouts", "2"], "give 1 to 6"),
        (["--count", "10000000000"], "limits are"),
        (["--size", "256"], "such as 512x96"),
        (["--size", "70000x64"], "over this model's limit"),
        (["--lanes", "many"], "such as 6-10"),
        (["--lanes", "9-4"], "holds 1 to 31"),
        (["--masks", "empty", "--masks", "bad/good.png"], "--masks takes one path"),
        (["--styles", "empty", "--styles", "bad/good.png"], "--styles takes one path"),
        (["--masks", "bad", "--lanes", "4"], "leave out --masks"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(synth, save_masks, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    save_masks("bad", ["good.png"])
    (tmp_path / "bad/cut.png").write_bytes((tmp_path / "bad/good.png").read_bytes()[:60])
    before = sorted(tmp_path.rglob("*"))
    message = synth(*arguments)
    assert cause in message
    assert "\n" not in message
    assert sorted(tmp_path.rglob("*")) == before


def test_help_does_not_import_torch():
    script = "import sys, ganblot_fast.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_prepared_folder_gives_its_masks_and_its_crops(synth, save_masks, stand_in_clip, caplog):
    for part in ("masks", "images", "sheets"):
        save_masks(f"data/{part}", ["a.png"], as_scans=part != "masks")
    write_format(Path("data"))
    assert synth("--masks", "data", "--styles", "data") == 0
    assert os.listdir("out/images") == ["a__a.png"] and not caplog.text
    assert synth("--styles", "data/masks", "--layouts", "1", "--out", "mixed") == 0
    assert "look like masks (1), such as data/masks/a.png" in caplog.text
