"""Between 8-bit grey levels and the networks' range."""

import torch
from torch import Tensor

VALUE_RANGE = (-1.0, 1.0)


def from_grey(grey: Tensor) -> Tensor:
    return grey.float() / 127.5 - 1


def to_grey(images: Tensor) -> Tensor:
    return (images * 127.5).add_(127.5).round_().clamp_(0, 255).to(torch.uint8)
