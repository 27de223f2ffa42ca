"""What the three detectors see of a tile."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from ganblot_fast.evaluation.detection.residuals import residual_features

CLIP, CLIP_LAYERS, RESIDUAL = "clip", "clip_layers", "residual"
DETECTORS = (CLIP, CLIP_LAYERS, RESIDUAL)
_BATCH = 32


class Features:
    def __init__(self, device: str | None) -> None:
        # Refusing bad input, and reporting on tables alone, need not wait for torch.
        from ganblot_fast.evaluation.detection.clip_features import ClipFeatures

        self._clip = ClipFeatures(device)

    def in_batches(self, tiles: Iterable[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """Each detector's features [N, size], for a few tiles at a time."""
        remaining = iter(tiles)
        while batch := list(islice(remaining, _BATCH)):
            codes, layers = self._clip(np.stack(batch))
            residual = np.array([residual_features(tile) for tile in batch])
            yield {CLIP: codes, CLIP_LAYERS: layers, RESIDUAL: residual}
