import numpy as np
import pytest
from scipy import ndimage


def draw_scan(seed=0, thickness=10, rows=(200,), membrane=170):
    """A grainy membrane on a white surround, with a pen mark, and its true band mask."""
    truth = np.zeros((472, 590), bool)
    for row in rows:
        for left in range(100, 480, 48):
            truth[row - thickness // 2 : row + thickness // 2, left : left + 36] = True
    scan = membrane * (1 - 0.8 * ndimage.gaussian_filter(truth.astype(float), 1.2))
    scan += np.random.default_rng(seed).normal(0, 2, scan.shape)
    scan[45:70, 300:303] = scan[45:48, 290:315] = 0
    scan[:30] = scan[440:] = scan[:, :70] = scan[:, 500:] = 255
    return scan.clip(0, 255).astype(np.uint8), truth


@pytest.fixture
def scan():
    return draw_scan
