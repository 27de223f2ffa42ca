import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from ganblot_fast import GanBlot
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.provenance import read_label
from ganblot_fast.data.tables import read_csv
from ganblot_fast.evaluation import cases


@pytest.fixture(scope="module", autouse=True)
def small_grid():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cases, "draw_layouts", lambda *_, **__: draw_layouts(1, 48, 100))
        patch.setattr(cases, "_EMPTY_SIZES", [(40, 90)])
        yield


@pytest.fixture(scope="module")
def first(ganblot, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("eval") / "first"
    assert ganblot("eval", data, "--out", out, "--seed", 3, "--device", "cpu") == 0
    return out


def test_the_cases_remake_our_images(first):
    rows = read_csv(first / "cases/cases.csv")
    assert len(rows) == 2 + (2 + 2 + 1) * 2 and rows[0]["source"].startswith("=membrane")
    assert ",'=membrane" in (first / "cases/cases.csv").read_text()
    model = GanBlot.load(device="cpu")
    for row in (rows[3], rows[-1]):
        name = f"{row['case']}.png"
        ((expected,),) = model.synthesize(
            first / "cases/masks" / name, first / "cases/styles" / name, 3
        )
        assert np.abs(np.array(Image.open(first / "images" / name), int) - expected).max() <= 1
    for path in [*first.glob("images/*"), *first.glob("sheets/*")]:
        assert read_label(path)["checkpoint_sha256"] == model.checkpoint_hash


def test_our_model_is_above_the_floor(first):
    metrics = json.loads((first / "metrics.json").read_text())
    ours, floor = (method["summary"] for method in metrics["methods"].values())
    assert ours["resynthesis"]["iou"]["mean"] > 0.4 and floor["resynthesis"]["iou"]["mean"] == 0
    assert ours["resynthesis"]["lpips"]["mean"] < floor["resynthesis"]["lpips"]["mean"]
    ious = [r["iou"] for r in metrics["methods"]["GAN-Blot"]["cases"] if r["kind"] == "real_masks"]
    assert ours["real_masks"]["iou"]["worst"] == min(ious)
    assert ours["real_masks"]["iou"]["mean"] == pytest.approx(np.mean(ious))
    assert "only one source" in metrics["notes"][0]


def test_other_methods_enter_the_table(ganblot, data, first, tmp_path):
    options = "--compare", f"<i>Copy={first / 'cases/targets'}", "--compare", f"Again={first}"
    options += "--unpaired", f"Noise={data}", "--seed", 3, "--device", "cpu"
    assert ganblot("eval", data, "--out", tmp_path / "out", *options) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    methods = metrics["methods"]
    copy = {
        key: value["mean"] for key, value in methods["<i>Copy"]["summary"]["resynthesis"].items()
    }
    assert copy == pytest.approx({"mse": 0, "psnr": 100, "ssim": 1, "lpips": 0, "iou": 1}, abs=1e-6)
    assert "<i>Copy has none of the grid's images" in metrics["notes"][-1]
    assert methods["Again"]["summary"]["real_masks"] == methods["GAN-Blot"]["summary"]["real_masks"]
    assert methods["Noise"]["summary"] == {} and methods["Noise"]["unpaired"]["images"] == 8
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;Copy" in page and "<i>" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 3


def test_missing_and_wrong_sized_images_are_named(ganblot, data, first, tmp_path):
    theirs = shutil.copytree(first / "images", tmp_path / "theirs")
    (theirs / "grid_m02_s01.png").unlink()
    Image.new("L", (256, 256)).save(theirs / "p3_0002.png")
    message = ganblot("eval", data, "--out", tmp_path / "out", "--compare", f"X={theirs}")
    assert "p3_0002.png is 256×256, not 160×64; grid_m02_s01.png is missing" in message
    assert "is taken" in ganblot("eval", data, "--out", tmp_path / "out", "--compare", "GAN-Blot=.")
    assert list(tmp_path.iterdir()) == [theirs]


def test_unusable_images_are_named_before_the_networks_load(ganblot, data, tmp_path, monkeypatch):
    monkeypatch.setattr("ganblot_fast.evaluation.evaluate.Lpips", None)
    monkeypatch.setattr(cases, "_GRID_SIDE", 1)
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    Image.new("L", (2049, 2048)).save(theirs / "large.png")
    Image.new("L", (99, 15)).save(theirs / "thin.png")
    message = ganblot("eval", data, "--out", tmp_path / "out", "--unpaired", theirs)
    assert "large.png: is 2049×2048" in message and "thin.png: is 99×15" in message
    edited = shutil.copytree(data, tmp_path / "edited")
    last = [row["file"] for row in read_csv(data / "index.csv") if row["split"] == "test"][-1]
    (edited / "masks" / last).unlink()
    assert f"{last}: cannot be read" in ganblot("eval", edited, "--out", tmp_path / "out")


def test_a_missing_extra_is_named(ganblot, data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ganblot_fast.evaluation.study.make", None)
    options = "--real", data, "--synthetic", "other", "--out", tmp_path / "out"
    assert "pip install '.[eval]'" in ganblot("study", "make", *options)
