import numpy as np
import pytest
import torch
from PIL import Image

from ganblot_fast import GanBlot
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.errors import InputError
from ganblot_fast.model.linear_layers import LinearOnOneDnn


@pytest.fixture(scope="module")
def bundled():
    return GanBlot.load()


def strip(grey, seed=0):
    """A plain dark-on-light strip whose median is about `grey`."""
    bands = draw_layouts(1, 72, 300, seed + 50)[0]
    grain = np.random.default_rng(seed).normal(0, 2, bands.shape)
    return (grey * (1 - 0.7 * bands) + grain).clip(0, 255).astype(np.uint8)


def levels_apart(a, b):
    return np.abs(a.astype(int) - b).max()


def test_every_kind_of_input_gives_the_same_images(bundled, tmp_path):
    mask, style = draw_layouts(1, 37, 101)[0], strip(180)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    Image.fromarray(style).save(tmp_path / "style.tif")
    (expected,) = bundled.synthesize([mask], [style])
    assert (expected.shape, expected.dtype) == ((1, 37, 101), np.uint8)
    for masks, styles in [
        (tmp_path / "mask.png", str(tmp_path / "style.tif")),
        (Image.fromarray(mask), [Image.fromarray(style).convert("RGB")]),
        (torch.tensor(mask)[None].float(), torch.tensor(style)),
        (mask * np.uint8(255), np.dstack([style] * 3)),
    ]:
        assert np.array_equal(bundled.synthesize(masks, styles)[0], expected)


def test_a_pair_does_not_depend_on_the_other_pairs(bundled):
    masks = [*draw_layouts(2), *draw_layouts(1, 50, 70)]
    styles = [strip(120), strip(200, 1), strip(160, 2)]
    together = bundled.synthesize(masks, styles, seed=5)
    assert [images.shape for images in together] == [(3, 64, 256), (3, 64, 256), (3, 50, 70)]
    assert levels_apart(bundled.synthesize(masks[1], styles[2], 5)[0][0], together[1][2]) <= 1
    assert levels_apart(bundled.synthesize(masks[1], styles[2], 6)[0][0], together[1][2]) > 1


def test_the_bundled_model_follows_mask_and_style(bundled):
    mask = draw_layouts(1)[0]
    banded, empty = bundled.synthesize([mask, np.zeros_like(mask)], [strip(130), strip(215)])
    for image, blank in zip(banded, empty, strict=True):
        assert image[mask].mean() < image[~mask].mean() - 30
        assert np.percentile(blank, 0.5) > np.median(blank) - 30
    assert np.median(banded[1]) > np.median(banded[0]) + 40


def test_autocast_does_not_change_the_images(bundled):
    arguments = draw_layouts(1), [strip(170)]
    with torch.autocast("cpu"):
        (images,) = bundled.synthesize(*arguments)
    assert np.array_equal(images, bundled.synthesize(*arguments)[0])


def test_bad_inputs(bundled):
    with pytest.raises(InputError, match="masks is empty"):
        bundled.synthesize([])
    with pytest.raises(InputError, match="limit"):
        bundled.synthesize(np.zeros((2, 70_000), bool))


def test_linear_layers_give_the_same_values_on_onednn():
    layer, x = torch.nn.Linear(19, 7), torch.randn(5, 3, 19).transpose(0, 1)
    with torch.inference_mode():
        with LinearOnOneDnn():
            y = layer(x)
        torch.testing.assert_close(y, layer(x))
