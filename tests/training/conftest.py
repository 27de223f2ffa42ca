"""A tiny corpus, and the pretrained networks loaded once."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from ganblot_fast.data.corpus import load_split
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.prepare import prepare_corpus
from ganblot_fast.model.config import PRESETS
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.training.texture import TextureEncoder


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    rng = np.random.default_rng(0)
    for number, mask in enumerate(draw_layouts(6, 50, 170)):
        darkness = ndimage.gaussian_filter(mask.astype(float), 1)
        image = (130 + 20 * number) * (1 - 0.85 * darkness) + rng.normal(0, 2, mask.shape)
        folder = root / "scans" / f"membrane{number}"
        folder.mkdir(parents=True)
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(folder / f"strip{number}.png")
    prepare_corpus(root / "scans", root / "data")
    return root / "data"


@pytest.fixture(scope="session")
def corpus(prepared):
    return load_split(prepared, "train")


@pytest.fixture(scope="session")
def style_encoder():
    return StyleEncoder(PRESETS["small"])


@pytest.fixture(scope="session")
def texture_encoder():
    return TextureEncoder()
