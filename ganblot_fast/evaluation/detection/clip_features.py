"""What CLIP sees of a tile. One pass serves two detectors."""

import numpy as np
import torch
import torch.nn.functional as F

from ganblot_fast.model.config import PRESETS
from ganblot_fast.model.devices import choose_device
from ganblot_fast.model.linear_layers import LinearOnOneDnn
from ganblot_fast.model.style_encoder import StyleEncoder

# A tile enlarged by half. In cross-validation a larger one was no more accurate, and half as fast.
_CLIP_SIZE = (96, 192)


class ClipFeatures:
    def __init__(self, device: str | None) -> None:
        self._clip = StyleEncoder(PRESETS["small"]).to(choose_device(device))
        visual = self._clip.visual
        first, patches = visual.positional_embedding[:1], visual.positional_embedding[1:]
        grid = [side // patch for side, patch in zip(_CLIP_SIZE, visual.patch_size, strict=True)]
        square = patches.T.reshape(1, -1, *visual.grid_size)
        resized = F.interpolate(square, grid, mode="bicubic", antialias=True)
        visual.positional_embedding.data = torch.cat([first, resized[0].flatten(1).T])

    @torch.no_grad()
    def __call__(self, tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The image codes, and the class tokens after each block."""
        greys = torch.tensor(tiles, device=self._clip.mean.device)[:, None] / 255
        images = F.interpolate(greys, _CLIP_SIZE, mode="bicubic")
        with LinearOnOneDnn():
            output = self._clip.visual.forward_intermediates(
                (images - self._clip.mean) / self._clip.deviation,
                output_fmt="NLC",
                output_extra_tokens=True,
            )
        class_tokens = torch.cat(output["image_intermediates_prefix"], dim=1)
        layers = F.layer_norm(class_tokens, class_tokens.shape[2:]).flatten(1)
        return output["image_features"].cpu().numpy(), layers.cpu().numpy()
