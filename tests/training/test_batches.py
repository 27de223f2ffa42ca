from dataclasses import replace

import numpy as np
import torch

from ganblot_fast.data.bands import band_mask
from ganblot_fast.data.corpus import Sample
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.training.augment import augment, on_membrane
from ganblot_fast.training.batches import Batches
from ganblot_fast.training.settings import Settings
from ganblot_fast.training.styles import StylePool, choose_showcase


def strip(height, width, grey=200, band_grey=20):
    mask = np.zeros((height, width), bool)
    mask[2:10, width // 8 : width * 5 // 8] = True
    return Sample("strip", "source", np.where(mask, band_grey, grey).astype(np.uint8), mask)


def test_augmenting_moves_the_mask_with_the_image_and_spreads_the_grey():
    rng = np.random.default_rng(0)
    copies = [augment(strip(48, 200), rng) for _ in range(60)]
    for copy in copies:
        dark = copy.image < 0.5 * np.median(copy.image)
        assert (dark & copy.mask).sum() > 0.7 * (dark | copy.mask).sum()
    greys = [np.median(copy.image) for copy in copies]
    assert min(greys) < 60 and max(greys) > 240


def test_a_few_copies_come_from_all_over_a_large_corpus():
    corpus = [replace(strip(16, 32), name=str(number)) for number in range(9)]
    pool = StylePool(corpus, 3, 0)
    assert [pool.strip(position).name for position in range(9, 12)] == ["0", "3", "6"]


def test_a_black_strip_of_the_least_size_can_be_augmented():
    rng = np.random.default_rng(0)
    for _ in range(20):
        copy = augment(strip(16, 16, 0, 0), rng)
        assert min(copy.image.shape) >= 16 and copy.mask.shape == copy.image.shape


def test_windows_hold_no_padding_and_carry_their_strips_mask_and_code():
    greys = [100, 150, 200]
    strips = [strip(17, 40, 100), strip(80, 500, 150), strip(130, 300, 200)]
    pool = StylePool(strips, 0, 0)
    pool.codes = torch.tensor(greys)[:, None]
    batches = Batches(pool, Settings(batch=3, crop_size=64))
    shapes, seen, empty = set(), set(), []
    for step in range(60):
        batch, reference = batches.draw(step)
        assert batch.codes[0] == greys[reference]
        shapes.add(batch.images.shape)
        images = torch.cat([batch.style_images, batch.images])
        masks = torch.cat([batch.style_masks, batch.masks])
        for image, mask, code in zip(images, masks, batch.codes, strict=True):
            if len(images) == 6:
                assert (to_grey(image) == torch.where(mask > 0, 20, code)).all()
            else:  # a large window
                assert abs(to_grey(image).median() - code) <= 5
            seen.add(code.item())
            empty.append(not mask.any())
    assert len(shapes) >= 4 and seen == set(greys)
    assert 0.05 < np.mean(empty) < 0.6


def test_a_batch_depends_on_seed_step_and_rank_alone(corpus):
    def batches(rank=0, seed=0):
        pool = StylePool(corpus, 5, seed)
        pool.codes = torch.arange(len(pool.images))[:, None]
        return Batches(pool, Settings(crop_size=32, seed=seed), rank)

    stream = batches().starting_at(2)
    streamed = [next(stream) for _ in range(4)][-1]
    torch.testing.assert_close(batches().draw(5), streamed, rtol=0, atol=0)
    other_rank = batches(rank=1).draw(5)[0]
    assert other_rank.images.shape == streamed[0].images.shape
    for other in (other_rank, batches(seed=1).draw(5)[0], batches().draw(6)[0]):
        assert not torch.equal(other.noise_keys, streamed[0].noise_keys)


def test_only_thresholded_masks_are_drawn_again_on_a_copy(corpus):
    painted = Sample("", "", corpus[0].image, np.ones_like(corpus[0].mask))
    pool = StylePool([corpus[0], painted], 2, 0)
    assert np.array_equal(pool.strip(2).mask, band_mask(pool.strip(2).image))
    assert pool.strip(3).mask.all()


def test_a_strip_on_bare_membrane_keeps_its_bands_under_its_mask():
    rng, tall = np.random.default_rng(0), strip(60, 100)
    tall = Sample("", "", np.roll(tall.image, 20, 0), np.roll(tall.mask, 20, 0))
    for shape in (128, 240), (48, 64), (64, 16):
        window = on_membrane(tall, shape, True, rng)
        assert window.image.shape == shape
        assert np.array_equal(window.image, np.where(window.mask, 20, 200))
        bare = on_membrane(tall, shape, False, rng)
        assert (bare.image == 200).all() and not bare.mask.any()
    assert on_membrane(tall, (128, 100), True, rng).mask.sum() == tall.mask.sum()


def test_the_showcase_has_clear_bands_and_unlike_greys():
    clear = [strip(32, 64, grey) for grey in (200, 195, 120, 190, 205, 210)]
    corpus = [strip(32, 64, 30, 30), *clear, strip(32, 64, 255, 255)]
    assert 3 in choose_showcase(corpus, 2) and not {0, 7} & set(choose_showcase(corpus, 6))
    assert choose_showcase(corpus[:1], 8) == [0]
