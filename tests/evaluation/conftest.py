"""A tiny corpus, images made from it, and the pretrained networks loaded once."""

import sys
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from ganblot_fast.cli.main import main
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.prepare import prepare_corpus
from ganblot_fast.evaluation.detection.features import Features
from ganblot_fast.evaluation.lpips import Lpips
from ganblot_fast.model.style_encoder import StyleEncoder


def draw_blot(mask, grey, seed=0, grain=2):
    darkness = ndimage.gaussian_filter(mask.astype(float), 1)
    image = grey * (1 - 0.85 * darkness) + np.random.default_rng(seed).normal(0, grain, mask.shape)
    return image.clip(0, 255).round().astype(np.uint8)


def run_command(*arguments):
    """Returns the exit status, or the error message."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["ganblot", *map(str, arguments)])
        main()
    return stop.value.code


@pytest.fixture(scope="session")
def blot():
    return draw_blot


@pytest.fixture(scope="session")
def ganblot():
    return run_command


@pytest.fixture(scope="package", autouse=True)
def networks_loaded_once(vgg_distance):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ganblot_fast.synthesis.ganblot.StyleEncoder", cache(StyleEncoder))
        detection = "ganblot_fast.evaluation.detection"
        features = cache(Features)
        patch.setattr(f"{detection}.scoring.Features", features)
        patch.setattr(f"{detection}.report.Features", features)
        patch.setattr("ganblot_fast.evaluation.evaluate.Lpips", lambda _: vgg_distance())
        yield


@pytest.fixture(scope="package")
def vgg_distance():
    return cache(lambda: Lpips(torch.device("cpu")))


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """Four membranes of two strips each."""
    root = tmp_path_factory.mktemp("scans")
    for number, mask in enumerate(draw_layouts(8, 64, 160)):
        path = root / f"=membrane{number // 2}" / f"strip{number}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(draw_blot(mask, 150 + 10 * number, number)).save(path)
    return root


@pytest.fixture(scope="session")
def data(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared") / "data"
    assert prepare_corpus(scans, folder).kept == {"train": 4, "validation": 2, "test": 2}
    return folder


@pytest.fixture(scope="package")
def generated(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("synth") / "generated"
    inputs = "--masks", data / "masks", "--styles", data / "images"
    assert run_command("synth", *inputs, "--out", out, "--device", "cpu") == 0
    return out
