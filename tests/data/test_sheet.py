import numpy as np

from ganblot_fast.data.sheet import grid_sheet


def test_cells_keep_their_pixels_and_oversize_ones_shrink():
    small, huge = np.full((10, 20), 200, np.uint8), np.full((1000, 4000), 100, np.uint8)
    sheet = np.asarray(grid_sheet([[None, small], [huge]], max_cell=(400, 400)))
    assert (sheet == 200).sum() == 10 * 20
    assert (sheet == 100).sum() == 100 * 400
