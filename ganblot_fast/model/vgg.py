"""Features of a frozen VGG16, for the texture loss and for LPIPS."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganblot_fast import ops
from ganblot_fast.errors import InputError

VGG = "vgg16.tv_in1k"  # torchvision's ImageNet weights
# Each block's convolutions. A 2×2 max pool comes between blocks.
BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class VggFeatures(nn.Module):
    """The first `blocks` blocks. With `padding` 0, no feature sees the border. Differentiable."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, blocks: int = len(BLOCKS), padding: int = 1) -> None:
        super().__init__()
        try:
            import timm

            with torch.device("meta"):  # Or its unused classifier is filled at random, and read.
                vgg = timm.create_model(VGG)
            state = timm.models.load_state_dict_from_hf(f"timm/{VGG}")
        except (ImportError, OSError, RuntimeError) as error:
            raise InputError(f"cannot load {VGG}: {str(error).splitlines()[0]}") from error
        vgg.load_state_dict(state, assign=True)
        self.padding = padding
        self.blocks = nn.ModuleList(
            nn.ModuleList(vgg.get_submodule(f"features.{index}") for index in block)
            for block in BLOCKS[:blocks]
        ).requires_grad_(False)
        settings = timm.data.resolve_model_data_config(vgg)
        self.register_buffer("mean", torch.tensor(settings["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(settings["std"]).view(3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Each block's last activation, for grey images [N, 1, H, W] in [-1, 1]."""
        x = ((images + 1) / 2 - self.mean) / self.deviation
        x = x.contiguous(memory_format=torch.channels_last)
        features: list[Tensor] = []
        for block in self.blocks:
            if features:
                x = F.max_pool2d(x, 2)
            for conv in block.children():
                weight, bias = conv.parameters()
                x = ops.conv2d(x, weight, bias, padding=self.padding, act="relu", gain=1)
            features.append(x)
        return features
