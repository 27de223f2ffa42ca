"""An image gives a band mask."""

from itertools import pairwise

from torch import Tensor, nn

from ganblot_fast.model.config import Config
from ganblot_fast.model.layers import Conv, Downsample, Upsample, pad_to_multiple


class Segmentor(nn.Module):
    """An encoder-decoder with no skip connections: shape passes the bottleneck, grain does not."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = config.segmentor_widths
        self.stride = 2 ** len(widths)
        self.layers = nn.Sequential()
        for pair in pairwise((1, *widths)):
            self.layers.extend([Downsample(), Conv(*pair)])
        self.layers.append(Conv(widths[-1], widths[-1]))
        for pair in pairwise(widths[::-1]):
            self.layers.extend([Upsample(), Conv(*pair)])
        self.layers.extend([Conv(widths[0], 1, act="linear"), Upsample()])

    def forward(self, images: Tensor) -> Tensor:
        """Images [N, 1, H, W] give the logits [N, 1, H, W] of each pixel being in a band."""
        logits = self.layers(pad_to_multiple(images, self.stride))
        return logits[:, :, : images.shape[2], : images.shape[3]]
