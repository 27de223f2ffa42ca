"""Measures that compare a set of images with the real ones, and need no pairing."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.stats import wasserstein_distance

from ganblot_fast.data.images import read_all, read_grey
from ganblot_fast.data.sheet import spread
from ganblot_fast.evaluation.folders import images_in
from ganblot_fast.evaluation.lpips import check_size
from ganblot_fast.evaluation.measures import grain

MOST_IMAGES = 500


def checked_sample(folder: Path) -> list[Path]:
    """The files to measure. One error names all that cannot be."""
    files = spread(images_in(folder), MOST_IMAGES)
    read_all(lambda file: check_size(file, read_grey(file), "crop it or move it away"), files)
    return files


@dataclass
class ImageSet:
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(256))
    grains: list[float] = field(default_factory=list)
    features: list[np.ndarray] = field(default_factory=list)

    def add(self, image: np.ndarray, features: np.ndarray) -> None:
        self.histogram += np.bincount(image.ravel(), minlength=256) / image.size
        self.grains.append(grain(image))
        self.features.append(features.copy())  # Kept views of tensors fragment the heap.

    def distances(self, real: "ImageSet") -> dict[str, float | None]:
        levels = np.arange(256)
        return {
            "images": len(self.grains),
            "grey_distance": wasserstein_distance(levels, levels, self.histogram, real.histogram),
            "grain_distance": wasserstein_distance(self.grains, real.grains),
            "vgg_mmd": squared_mmd(np.array(self.features), np.array(real.features)),
        }


def squared_mmd(generated: np.ndarray, real: np.ndarray) -> float | None:
    """Unbiased, with a Gaussian kernel as wide as the median distance between real images."""
    if min(len(generated), len(real)) < 2 or not (width := np.median(pdist(real))):
        return None

    def similarity(a: np.ndarray, b: np.ndarray) -> float:
        kernel = np.exp(-cdist(a, b, "sqeuclidean") / (2 * width**2))
        # Also across the sets, where the diagonal would pair a resynthesis with its own target.
        return float(kernel[np.eye(len(a), len(b)) == 0].mean())

    within = similarity(generated, generated) + similarity(real, real)
    return within - 2 * similarity(generated, real)
