"""An image gives a realism score for each patch."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganblot_fast.model.config import Config
from ganblot_fast.model.layers import Conv, Downsample, pad_to_multiple

_GRAIN_GAIN = 8.0


class Discriminator(nn.Module):
    """A PatchGAN."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = config.discriminator_widths
        self.stride = 2 ** (len(widths) - 1)
        self.layers = nn.Sequential(Conv(2, widths[0]))
        for pair in pairwise(widths):
            self.layers.extend([Downsample(), Conv(*pair)])
        self.layers.append(Conv(widths[-1], 1, act="linear"))

    def forward(self, images: Tensor) -> Tensor:
        """Images [N, 1, H, W] give scores [N, 1, ⌈H / stride⌉, ⌈W / stride⌉]."""
        # Grain spans a few grey levels, and would go unnoticed beside the bands' two hundred.
        grain = images - F.avg_pool2d(F.pad(images, (1, 1, 1, 1), mode="replicate"), 3, stride=1)
        both = torch.cat([images, _GRAIN_GAIN * grain], dim=1)
        return self.layers(pad_to_multiple(both, self.stride))
