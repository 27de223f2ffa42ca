import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import ndimage
from workload import fp64_images

from ganblot_fast import GanBlot
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.provenance import content_hash
from ganblot_fast.errors import InputError
from ganblot_fast.model.band_maps import band_strengths
from ganblot_fast.model.checkpoint import load_checkpoint
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.synthesis import job, shelf
from ganblot_fast.synthesis.keys import mask_rng, pair_keys


@pytest.fixture
def model(checkpoint):
    return GanBlot.load(checkpoint, "cpu")


def mixed_masks(count):
    random = np.random.default_rng(0)
    return [random.random(random.integers(9, 17, 2)) > 0.7 for _ in range(count)]


def strips(count):
    return [np.full((8, 24), 180 + number, np.uint8) for number in range(count)]


@pytest.mark.parametrize(("count", "batch_pairs"), [(5, 128), (19, 128), (None, 128), (None, 2)])
def test_any_batching_gives_each_pair_the_image_of_the_fp64_module(
    model, checkpoint, monkeypatch, count, batch_pairs
):
    monkeypatch.setattr(job, "_BATCH_PAIRS", batch_pairs)
    monkeypatch.setattr(shelf, "_BYTES_IN_MEMORY", 50)
    masks, module = mixed_masks(12), load_checkpoint(checkpoint).synthesizer
    blots = list(model.stream(masks, seed=4, count=count))
    assert len({blot[:2] for blot in blots}) == len(blots) == (count or 12 * 3)
    for mask, style, image in blots:
        code = model.style_codes[style]
        keys = pair_keys(4, content_hash(masks[mask]), [content_hash(code.numpy())])
        strengths = band_strengths(masks[mask], mask_rng(4, content_hash(masks[mask])))
        padded = np.pad(strengths, [(0, -side % module.config.stride) for side in image.shape])
        taps = np.array([1, 6, 15, 20, 15, 6, 1]) / 64
        soft = torch.tensor(ndimage.correlate(padded, np.outer(taps, taps), mode="nearest"))
        exact = to_grey(fp64_images(module, soft, code[None], keys))
        exact = exact[0, : image.shape[0], : image.shape[1]]
        assert image.shape == masks[mask].shape
        assert np.abs(image.astype(int) - exact.numpy()).max() <= 1


def test_masks_of_mixed_sizes_with_one_style_each_share_calls(model):
    with mock.patch.object(model.engine, "render", wraps=model.engine.render) as render:
        assert len(list(model.stream(mixed_masks(100), count=100))) == 100
    assert render.call_count == 4  # each side pads to 12 or 16


def test_each_band_has_one_strength_of_its_own():
    mask = np.zeros((9, 400), bool)
    mask[2:6, ::4] = mask[2:6, 1::4] = True
    strengths = band_strengths(mask, mask_rng(0, content_hash(mask)))
    own = strengths[2, ::4]
    assert np.array_equal(strengths, mask * own.repeat(4)) and len(set(own)) == 100
    assert 0.66 < own.min() < 0.75 and 1.35 < own.max() < 1.5


@pytest.mark.parametrize("seed", range(20))
def test_strengths_follow_the_connected_parts_of_any_mask(seed):
    random = np.random.default_rng(seed)
    mask = (random.random((12, 9)) < seed / 20) & (random.random((12, 1)) < 0.6)
    labels, count = ndimage.label(mask)
    strengths = band_strengths(mask, random)
    assert np.array_equal(strengths > 0, mask)
    assert (
        len(set(strengths[mask]))
        == len({*zip(labels[mask], strengths[mask], strict=True)})
        == count
    )


def test_paired_inputs_meet_only_each_other(model, stand_in_clip):
    masks, styles = mixed_masks(3), strips(3)
    rows, blots = model.synthesize(masks, styles), list(model.stream(masks, styles, paired=True))
    assert sorted(blot[:2] for blot in blots) == [(0, 0), (1, 1), (2, 2)]
    assert all(np.abs(image.astype(int) - rows[n][n]).max() <= 1 for n, _, image in blots)
    with pytest.raises(ValueError, match="3 masks and 2 styles"):
        model.stream(masks, styles[:2], paired=True)


def test_only_the_drawn_styles_are_encoded_and_each_once(model, stand_in_clip):
    masks, styles = mixed_masks(3), strips(75)
    blots = list(model.stream(masks, styles, count=70))
    assert len({strip[0, 0] for strip in stand_in_clip}) == len(stand_in_clip) == 70
    for mask, style, image in blots[::9]:
        alone = model.synthesize([masks[mask]], [styles[style]])[0][0]
        assert np.abs(image.astype(int) - alone).max() <= 1


def test_inputs_are_not_kept_in_memory(model, monkeypatch):
    monkeypatch.setattr(shelf, "_BYTES_IN_MEMORY", 1)
    masks = draw_layouts(1, 256, 256) * 300
    tracemalloc.start()
    try:
        blots = model.stream(masks)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert next(blots).image.shape == (256, 256)
    assert kept < 300 * 2000  # even as bits, a mask has 8,192 bytes


def test_every_bad_file_is_named_before_the_first_image(model, tmp_path):
    with pytest.raises(InputError, match=r"first\.png.*last\.png"):
        model.stream([tmp_path / "first.png", *mixed_masks(70), tmp_path / "last.png"])
