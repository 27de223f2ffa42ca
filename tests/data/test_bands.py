import numpy as np
import pytest
from scipy import ndimage

from ganblot_fast.data.bands import band_contrast, band_mask, mask_iou
from ganblot_fast.data.mask_faults import mask_fault


def fault(grey, mask):
    return mask_fault(grey, mask, band_contrast(grey))


def draw_strip(strengths, thickness, seed=0, grain=1.5):
    """A lane for each strength, blurred and grainy, and the bands' true outlines."""
    darkness = np.zeros((80, 20 + 50 * len(strengths)))
    for lane, strength in enumerate(strengths):
        top, left = 40 - thickness // 2, 16 + 50 * lane
        darkness[top : top + thickness, left : left + 36] = strength
    noise = np.random.default_rng(seed).normal(0, grain, darkness.shape)
    grey = 220 - ndimage.gaussian_filter(darkness, 1.2) + noise
    return np.rint(grey).astype(np.uint8), darkness > 0


@pytest.mark.parametrize("thickness", [4, 7, 12, 20, 30])
def test_each_band_is_recovered_whatever_its_neighbours_strength(thickness):
    grey, truth = draw_strip([200, 15, 120, 30, 60], thickness)
    mask = band_mask(grey)
    for left in range(9, 259, 50):
        assert mask_iou(mask[:, left : left + 50], truth[:, left : left + 50]) > 0.88
    assert fault(grey, mask) == ""


@pytest.mark.parametrize("seed", range(5))
def test_grain_and_exposure_barely_move_the_mask(seed):
    rng = np.random.default_rng(seed)
    strengths, thickness = rng.uniform(25, 200, 6), int(rng.integers(4, 31))
    mask = band_mask(draw_strip(strengths, thickness)[0])
    grainier = draw_strip(strengths, thickness, seed + 1, grain=3)[0]
    assert mask_iou(mask, band_mask((0.85 * grainier).astype(np.uint8))) > 0.95


@pytest.mark.parametrize("grain", [0, 2, 5, 8])
def test_grain_lane_traces_and_soft_blotches_are_not_bands(grain):
    rows, columns = np.mgrid[:80, :400]
    blotch = 25 * np.exp(-((rows - 40) ** 2 + (columns - 200) ** 2) / (2 * 16**2))
    grey = 180 - 20 * (columns % 50 < 36) - blotch * (grain < 5)
    grey += np.random.default_rng(0).normal(0, grain, grey.shape)
    assert not band_mask(grey.astype(np.uint8)).any()


def test_specks_and_edges_are_not_bands():
    grey = np.full((80, 300), 200, np.uint8)
    grey[:5] = grey[30:35, 100:105] = 30
    assert not band_mask(grey).any()


def test_faults_have_their_reasons():
    grey, truth = draw_strip([150] * 5, 10)
    assert fault(grey, np.zeros_like(truth)) == "no band found"
    assert fault(grey, ~truth) == "mask covers too much"
    assert fault(grey, truth & (np.arange(270) < 110)) == "dark marks outside the mask"
    grey[5:20, 20:80:6] = 0
    assert fault(grey, truth) == "writing or many specks"
    grey, truth = draw_strip([150, 0, 0], 60)
    assert fault(grey, truth) == "blotches, not bands"
