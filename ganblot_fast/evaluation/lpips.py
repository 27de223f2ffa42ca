"""LPIPS 0.1 on VGG16, with the published linear weights that torchmetrics ships."""

from collections.abc import Sequence
from importlib.metadata import distribution

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast.errors import InputError
from ganblot_fast.model.pixels import from_grey
from ganblot_fast.model.vgg import BLOCKS, VggFeatures
from ganblot_fast.ops import cpu_backend, dispatch

_SMALLEST_SIDE = 2 ** (len(BLOCKS) - 1)
_MOST_PIXELS = 2048 * 2048  # 2 GiB of features.
_LINEAR_WEIGHTS = "torchmetrics/functional/image/lpips_models/vgg.pth"


def check_size(name: object, image: np.ndarray, advice: str) -> None:
    if min(image.shape) < _SMALLEST_SIDE or image.size > _MOST_PIXELS:
        raise InputError(
            f"{name}: is {image.shape[1]}×{image.shape[0]}, and VGG16 takes from {_SMALLEST_SIDE} "
            f"pixels a side to {_MOST_PIXELS:,} in all; {advice}"
        )


class Lpips:
    """torchmetrics' own class would fetch VGG a second time and run each target once per pair."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.vgg = VggFeatures().to(device)
        for weight in self.vgg.parameters():
            if weight.ndim == 4 and dispatch.select(weight) is cpu_backend:
                weight.data = cpu_backend.pack_weight(weight)  # Or every call would do it anew.
        path = str(distribution("torchmetrics").locate_file(_LINEAR_WEIGHTS))
        state = torch.load(path, map_location=device, weights_only=True)
        self.weights = [state[f"lin{i}.model.1.weight"].flatten() for i in range(len(BLOCKS))]

    @torch.no_grad()
    def measure(self, images: Sequence[np.ndarray]) -> tuple[list[float], np.ndarray]:
        """Of uint8 images of one size: the distances from the first, and the mean features."""
        batch = from_grey(torch.tensor(np.stack(images), device=self.device))[:, None]
        distances = torch.zeros(len(images), device=self.device)
        means: list[Tensor] = []
        for features, weight in zip(self.vgg(batch), self.weights, strict=True):
            unit = features.permute(0, 2, 3, 1).flatten(1, 2)
            F.normalize(unit, dim=2, eps=1e-10, out=unit)
            means.append(unit.mean(1))
            distances[1:] += unit[1:].sub_(unit[:1]).square_().mean(1) @ weight
        return distances.tolist(), torch.cat(means, 1).cpu().numpy()
