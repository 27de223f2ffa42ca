import numpy as np
import torch

from ganblot_fast.data.corpus import Sample
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.training.augment import augment, on_membrane
from ganblot_fast.training.styles import StylePool, choose_showcase
from ganblot_fast.training.windows import WindowSampler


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


def test_a_black_strip_of_the_least_size_can_be_augmented():
    rng = np.random.default_rng(0)
    for _ in range(20):
        copy = augment(strip(16, 16, 0, 0), rng)
        assert min(copy.image.shape) >= 16 and copy.mask.shape == copy.image.shape


def test_windows_hold_no_padding_and_carry_their_strips_mask_and_code():
    greys = [100, 150, 200]
    strips = [strip(17, 40, 100), strip(80, 500, 150), strip(130, 300, 200)]
    pool = StylePool(strips, torch.tensor(greys)[:, None])
    sampler = WindowSampler(pool, 64, np.random.default_rng(0))
    shapes, seen, empty = set(), set(), []
    for _ in range(60):
        pairs, styles = sampler.draw(3)
        assert pairs.images.shape == styles.images.shape
        shapes.add(pairs.images.shape)
        for image, mask, code in zip(*pairs, strict=True):
            if len(pairs.codes) == 3:
                assert (to_grey(image) == torch.where(mask > 0, 20, code)).all()
            else:  # a large window
                assert abs(to_grey(image).median() - code) <= 5
            seen.add(code.item())
            empty.append(not mask.any())
    assert len(shapes) >= 4 and seen == set(greys)
    assert 0.05 < np.mean(empty) < 0.6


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


def test_the_showcase_has_clear_bands_and_distant_codes():
    clear, flat = strip(32, 64), strip(32, 64, 200, 200)
    corpus = [flat, clear, clear, clear, flat, flat]
    codes = torch.tensor([[50.0], [0], [1], [9], [-50], [70]])
    assert choose_showcase(corpus, codes, 2) == [1, 3]
    assert choose_showcase(corpus[:1], codes, 8) == [0]
