"""Describe the texture of a blot's background by Gram matrices of VGG16 features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganblot_fast import ops
from ganblot_fast.errors import InputError

VGG = "vgg16.tv_in1k"
_BLOCKS = ((0, 2), (5, 7))  # The convolutions that lead to relu1_2 and relu2_2.


def gram_matrix(features: Tensor, weights: Tensor) -> Tensor:
    """[N, C, C] of the centred `features` [N, C, H, W], where `weights` [N, 1, H, W] are 1."""
    features, weights = features.flatten(2), weights.flatten(2)
    count = weights.sum(2, keepdim=True).clamp(min=1)
    centred = (features - features @ weights.mT / count) * weights
    return centred @ centred.mT / count


class TextureEncoder(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        try:
            import timm

            vgg = timm.create_model(VGG, pretrained=True)
        except (ImportError, OSError, RuntimeError) as error:
            raise InputError(f"cannot load {VGG}: {str(error).splitlines()[0]}") from error
        self.blocks = nn.ModuleList(
            nn.ModuleList(vgg.get_submodule(f"features.{index}") for index in block)
            for block in _BLOCKS
        ).requires_grad_(False)
        settings = timm.data.resolve_model_data_config(vgg)
        self.register_buffer("mean", torch.tensor(settings["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(settings["std"]).view(3, 1, 1))

    def forward(self, images: Tensor, masks: Tensor) -> list[Tensor]:
        """One Gram matrix a block, over the features that see neither a band nor a border."""
        x = ((images + 1) / 2 - self.mean) / self.deviation
        x = x.contiguous(memory_format=torch.channels_last)
        grams: list[Tensor] = []
        for block in self.blocks:
            if grams:
                x, masks = F.max_pool2d(x, 2), F.max_pool2d(masks, 2)
            for conv in block.children():
                weight, bias = conv.parameters()
                x = ops.conv2d(x, weight, bias, act="relu", gain=1)
                masks = F.max_pool2d(masks, 3, stride=1)
            grams.append(gram_matrix(x, 1 - masks))
        return grams
