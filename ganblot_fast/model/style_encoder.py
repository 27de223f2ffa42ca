"""Style codes from a frozen CLIP image encoder."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganblot_fast.errors import InputError
from ganblot_fast.model.config import Config
from ganblot_fast.model.linear_layers import LinearOnOneDnn
from ganblot_fast.model.pixels import from_grey

_BATCH = 16
_GELU_SLOPE = 1.702
_HUE_TURN = 2.2  # Radians from mid grey to white. Under π, so that black and white stay apart.


def fold_to_square(image: Tensor, side: int) -> Tensor:
    """[1, H, W] as [1, side, side]: a wide strip is cut into pieces that are stacked.

    CLIP's usual centre crop would see a fraction of the strip, and squeezing would lose its grain.
    """
    rows = min(max(round(math.sqrt(image.shape[2] / image.shape[1])), 1), side)
    size = (math.ceil(side / rows), side * rows)
    strip = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    return torch.cat(strip.chunk(rows, dim=2), dim=1)[:, :side]


def tint_by_grey(images: Tensor) -> Tensor:
    """[N, 1, H, W] in colour [N, 3, H, W], with the median grey replaced by a hue that names it.

    CLIP is nearly blind to brightness but tells hues apart well.
    """
    grey = images.detach().flatten(1).median(1).values.view(-1, 1, 1, 1)
    phases = torch.arange(3, device=images.device).view(3, 1, 1) * (2 * math.pi / 3)
    return images - grey + torch.cos(_HUE_TURN * grey + phases)


class _QuickGeluInPlace(nn.Module):
    """x·sigmoid(1.702x). The fresh pages of open_clip's three temporaries cost a sixth of CLIP."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return x * torch.sigmoid(_GELU_SLOPE * x)
        return F.silu(x.mul_(_GELU_SLOPE), inplace=True).div_(_GELU_SLOPE)


def _load_image_tower(model: str, weights: str) -> tuple[Any, dict[str, Any]]:
    """The frozen tower, and its weights' settings.

    `open_clip.create_model` would first fill both towers at random, for 1.5 s and 700 MiB.
    """
    import open_clip  # takes seconds, and synthesis from stored codes does without it

    if not (settings := open_clip.get_pretrained_cfg(model, weights)):
        raise InputError(f"cannot load CLIP {model}: open_clip has no weights '{weights}' for it")
    try:
        state = open_clip.factory.load_state_dict(open_clip.download_pretrained(settings))
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot load CLIP {model}: {str(error).splitlines()[0]}") from error
    sizes = open_clip.get_model_config(model)
    with torch.device("meta"):
        clip = open_clip.CLIP(**sizes)
    clip.load_state_dict(state, assign=True)  # The file is mapped, so only what is used is read.
    for block in clip.visual.transformer.resblocks if sizes.get("quick_gelu") else ():
        block.mlp.gelu = _QuickGeluInPlace()
    return clip.visual.float().eval().requires_grad_(False), settings


class StyleEncoder(nn.Module):
    """Grey images [1, H, W] in [-1, 1], of any sizes, to codes [N, code_size]. Differentiable."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.visual, settings = _load_image_tower(config.clip_model, config.clip_weights)
        self.side = max(self.visual.image_size)
        self.register_buffer("mean", torch.tensor(settings["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(settings["std"]).view(3, 1, 1))

    def forward(self, images: Sequence[Tensor] | Tensor) -> Tensor:
        squares = torch.stack([fold_to_square(image, self.side) for image in images])
        with LinearOnOneDnn():
            return self.visual(((tint_by_grey(squares) + 1) / 2 - self.mean) / self.deviation)

    def encode_strips(self, strips: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """The codes of uint8 strips [H, W], a batch at a time and with no gradient."""
        for start in range(0, len(strips), _BATCH):
            greys = (
                torch.tensor(s, device=self.mean.device) for s in strips[start : start + _BATCH]
            )
            with torch.no_grad():
                codes = self([from_grey(grey)[None] for grey in greys])
            yield codes
