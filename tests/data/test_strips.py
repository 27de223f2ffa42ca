import numpy as np
import pytest
from PIL import Image

from ganblot_fast.data.bands import band_contrast, band_mask, mask_iou
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.mask_faults import mask_fault
from ganblot_fast.data.strips import band_strips, read_style, shrunk, strip_boxes


@pytest.mark.parametrize("thickness", [4, 10, 36])
@pytest.mark.parametrize("membrane", [70, 170, 245])
def test_crop_holds_the_bands_and_the_mask_finds_them(scan, thickness, membrane):
    grey, truth = scan(thickness=thickness, membrane=membrane)
    (box,) = strip_boxes(grey)
    assert truth[box].sum() == truth.sum()
    mask = band_mask(grey[box])
    assert mask_iou(mask, truth[box]) > 0.85
    assert mask_fault(grey[box], mask, band_contrast(grey[box])) == ""


def test_each_row_gets_a_crop_inside_the_membrane(scan):
    strips = band_strips(scan(rows=(150, 320))[0])
    assert len(strips) == 2
    assert all(s.shape[0] >= 64 and s.shape[1] >= 128 and s.max() < 200 for s in strips)


@pytest.mark.parametrize("zoom", [1, 4])
def test_style_is_the_first_crop_and_stays_whole(scan, zoom):
    grey = np.asarray(Image.fromarray(scan()[0]).resize((590 * zoom, 472 * zoom)))
    style = read_style(grey)
    assert np.array_equal(style, band_strips(shrunk(grey))[0])
    assert style.shape == read_style(scan()[0]).shape
    assert np.array_equal(read_style(style), style)


@pytest.mark.parametrize("membrane", [70, 240])
def test_polarity_follows_the_bands_not_the_background(scan, membrane):
    grey = scan(membrane=membrane)[0]
    assert abs(np.median(read_style(grey)) - membrane) < 3
    assert np.array_equal(
        read_style(255 - scan(membrane=240)[0]), read_style(scan(membrane=240)[0])
    )


def test_a_light_streak_does_not_invert_a_scan(scan):
    grey = scan(membrane=90)[0]
    grey[320:345, 70:500] = 255
    assert abs(np.median(read_style(grey)) - 90) < 3


def test_a_crop_grows_so_as_not_to_cut_a_band(scan):
    grey, truth = scan(rows=(200, 212, 248))
    box = next(strip_boxes(grey))
    assert truth[box].sum() == truth.sum()


def test_a_long_strip_is_not_shrunk():
    assert read_style(np.full((96, 4096), 200, np.uint8)).shape == (96, 4096)


@pytest.mark.parametrize("shape", [(1, 1), (300, 1), (300, 7), (64, 256), (500, 500)])
def test_image_without_bands(shape):
    style = read_style(np.full(shape, 90, np.uint8))
    assert style.size and (style == 90).all()
    assert not band_mask(style).any()


@pytest.mark.parametrize("size", [(8, 8), (64, 256), (96, 384), (256, 256)])
def test_layouts_are_seeded_and_hold_bands(size):
    layouts = draw_layouts(20, *size, seed=1)
    assert all(m.shape == size and m.dtype == bool and 0 < m.mean() < 0.5 for m in layouts)
    assert np.array_equal(layouts[:3], draw_layouts(3, *size, seed=1))
    assert not np.array_equal(layouts, draw_layouts(20, *size, seed=2))
