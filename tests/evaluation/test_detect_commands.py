import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.tables import read_csv, write_csv
from ganblot_fast.evaluation.detection.detectors import Detectors
from ganblot_fast.evaluation.detection.features import DETECTORS
from ganblot_fast.evaluation.detection.residuals import residual_features
from ganblot_fast.evaluation.detection.tile_set import TileSet


@pytest.fixture(scope="module")
def build(ganblot, data, generated):
    def build(out, *options, real=data, synthetic=generated):
        folders = "--real", f"real={real}", "--synthetic", f"<b>ours={synthetic}"
        return ganblot("detect", "build", *folders, "--out", out, *options)

    return build


@pytest.fixture(scope="module")
def built(build, generated, tmp_path_factory):
    out = tmp_path_factory.mktemp("detect") / "set"
    assert build(out, "--held-out", f"second={generated}", "--tiles", 4) == 0
    return out


@pytest.fixture(scope="module")
def fitted(ganblot, built):
    assert ganblot("detect", "fit", built, "--out", built.parent / "fitted") == 0
    return built.parent / "fitted"


@pytest.fixture(scope="module")
def reported(ganblot, built, fitted):
    rows = [row for row in read_csv(built / "index.csv") if row["split"] == "test"]
    answers = [{"file": r["file"], "verdict": r["label"]} for r in rows if r["condition"] == "jpeg"]
    write_csv(built.parent / "oracle.csv", answers[1:])
    options = "--detectors", fitted, "--unseen", built.parent / "oracle.csv"
    assert ganblot("detect", "report", built, *options, "--out", built.parent / "report") == 0
    return built.parent / "report"


def test_only_the_index_tells_the_class(built):
    rows = read_csv(built / "index.csv")
    outsides = set()
    for row in rows:
        with Image.open(built / row["file"]) as image:
            length = (built / row["file"]).stat().st_size
            outsides.add((image.format, image.mode, image.size, str(image.text), length))
        is_generated = row["digital_source_type"] == "trainedAlgorithmicMedia"
        assert is_generated == bool(row["checkpoint_sha256"]) == (row["label"] == "synthetic")
    assert len(outsides) == 1 and "Not experimental data" in outsides.pop()[3]
    subsets = [row["subset"] for row in rows if row["condition"] == "original"]
    assert np.count_nonzero(np.array(subsets[1:]) != subsets[:-1]) > 5


@pytest.mark.parametrize("real", ["data", "scans"])
def test_no_source_is_on_both_sides(build, real, data, generated, request, tmp_path):
    options = "--held-out", f"second={generated}"
    assert build(tmp_path / "set", *options, real=request.getfixturevalue(real)) == 0
    crops = {row["file"]: row for row in read_csv(data / "index.csv")}
    by_scan = {row["scan"]: row for row in crops.values()}
    rows = read_csv(tmp_path / "set/index.csv")
    for row in rows:
        crop = (crops | by_scan)[row["style"] or row["origin"].removeprefix("images/")]
        assert row["source"] == crop["source"]
        assert (row["split"] == "train") == (crop["split"] == "train")
        if real == "data" and row["mask"]:
            assert (row["split"] == "train") == (crops[row["mask"]]["split"] == "train")
    assert {row["split"] for row in rows if row["subset"] == "second"} == {"test"}


def test_inputs_that_would_spoil_the_set_are_refused(build, ganblot, generated, data, tmp_path):
    assert "its metadata says that it is generated" in build(tmp_path / "set", real=generated)
    assert ganblot("synth", "--out", tmp_path / "own", "--count", 1) == 0
    assert "its source is unknown" in build(tmp_path / "set", synthetic=tmp_path / "own")
    edited = shutil.copytree(data, tmp_path / "edited")
    index = (edited / "index.csv").read_text()
    (edited / "index.csv").write_text(index.replace(",test,", ",train,", 1))
    assert "is in two splits" in build(tmp_path / "set", real=edited)
    (edited / "index.csv").write_text(index.replace(",test,", ",train,"))
    assert "both in training and held out" in build(tmp_path / "set", "--real", f"other={edited}")
    assert not (tmp_path / "set").exists()


def test_the_report_keeps_seen_and_unseen_apart(reported):
    metrics = json.loads((reported / "metrics.json").read_text())
    detectors = metrics["detectors"]
    assert [d["has_seen_generator"] for d in detectors.values()] == [True, True, True, False]
    oracle = detectors["oracle"]["conditions"]
    assert list(oracle) == ["jpeg"] and "auc" not in oracle["jpeg"]
    assert oracle["jpeg"]["balanced_accuracy"]["mean"] == 1
    assert "oracle has no result for 1 of 12 images" in metrics["notes"][-1]
    assert list(detectors["clip"]["conditions"]["jpeg"]["subsets"]) == ["real", "<b>ours", "second"]
    seen, unseen = (reported / "report.html").read_text().split("have not seen this generator")
    assert "<th>clip</th>" in seen and "<th>oracle</th>" not in seen and "<th>oracle" in unseen
    assert "&lt;b&gt;ours" in seen and "<b>ours" not in seen


def test_score_agrees_with_the_report_and_names_bad_files(
    ganblot, built, fitted, reported, tmp_path, capsys
):
    folder = shutil.copytree(built / "test/jpeg", tmp_path / "images")
    (folder / "broken.png").write_bytes(b"not an image")
    Image.new("L", (30, 9), 200).save(folder / "=tiny.png")
    assert ganblot("detect", "score", folder, "--detectors", fitted, "--out", tmp_path / "s") == 0
    assert "broken.png" in capsys.readouterr().err
    scores = {row["file"]: row for row in read_csv(tmp_path / "s")}
    assert scores["broken.png"]["clip"] == "" and 0 <= float(scores["=tiny.png"]["clip"]) <= 1
    expected = [row for row in read_csv(reported / "scores.csv") if "/jpeg/" in row["file"]]
    for row in expected[: 12 * len(DETECTORS)]:
        score = scores[row["file"].rpartition("/")[2]][row["detector"]]
        assert float(score) == pytest.approx(float(row["score"]), abs=1e-3)


def test_detectors_are_not_tested_on_their_own_sources(ganblot, built, fitted, tmp_path):
    source = TileSet.read(built).split("test")[0]["source"]
    replace(Detectors.load(fitted), sources=[source]).save(tmp_path / "leaky")
    command = "detect", "report", built, "--out", tmp_path / "out", "--detectors"
    assert f"was fitted on '{source}'" in ganblot(*command, tmp_path / "leaky")
    assert "is not a file made by" in ganblot(*command, built / "index.csv")


def test_bad_tiles_are_named_before_clip_loads(ganblot, built, fitted, tmp_path, monkeypatch):
    for module in ("scoring", "report"):
        monkeypatch.setattr(f"ganblot_fast.evaluation.detection.{module}.Features", None)
    folder = shutil.copytree(built, tmp_path / "set")
    for split, command in {"train": ["fit"], "test": ["report", "--detectors", fitted]}.items():
        files = [row["file"] for row in TileSet.read(built).split(split)[-2:]]
        for file in files:
            (folder / file).unlink()
        message = ganblot("detect", *command, folder, "--out", tmp_path / "out")
        assert all(file in message for file in files)


def test_a_report_on_tables_needs_no_torch():
    code = "import sys, ganblot_fast.evaluation.detection.report; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class ResidualsAlone:
    """Stands in for CLIP, which is too slow for a set large enough to show chance."""

    def in_batches(self, tiles):
        yield dict.fromkeys(DETECTORS, np.array([residual_features(tile) for tile in tiles]))


@pytest.fixture(scope="module")
def smooth_and_grainy(blot, tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    for number, mask in enumerate(draw_layouts(240, 64, 128)):
        path = root / f"class{number % 2}/source{number // 2 % 2}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(blot(mask, 200, number, grain=1 + 5 * (number % 2))).save(path)
    return {"real": root / "class0", "synthetic": root / "class1"}


@pytest.mark.parametrize(
    ("control", "low", "high"),
    [(None, 0.95, 1), ("shuffled-labels", 0.35, 0.65), ("real-vs-real", 0.3, 0.7)],
)
def test_the_controls_give_chance(build, smooth_and_grainy, control, low, high, tmp_path):
    options = ("--control", control) if control else ()
    assert build(tmp_path / "set", *options, **smooth_and_grainy) == 0
    tile_set = TileSet.read(tmp_path / "set")
    rows = [row for row in tile_set.split("test") if row["condition"] == "original"]
    detectors = Detectors.fit(tile_set, ResidualsAlone())
    flagged = np.array(list(detectors.log_odds(map(tile_set.tile, rows), ResidualsAlone()))) > 0
    assert low <= np.mean(flagged[:, -1] == [row["label"] == "synthetic" for row in rows]) <= high
    assert detectors.checkpoints == []
