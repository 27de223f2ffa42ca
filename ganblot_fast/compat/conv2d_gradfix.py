"""The `conv2d_gradfix` module, which NVlabs and rosinality both have."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ganblot_fast import ops


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    plain = groups == 1 and _xy(dilation) == [1, 1] and not isinstance(padding, str)
    if plain and input.ndim == 4 and input.is_cpu and not torch.is_autocast_enabled("cpu"):
        return ops.conv2d(input, weight, bias, _xy(stride), _xy(padding))
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    return F.conv_transpose2d(
        input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@contextmanager
def no_weight_gradients(disable: bool = True) -> Iterator[None]:
    """A hint that the ops do not need: they skip every weight gradient that nobody asked for."""
    yield


def _xy(value: Any) -> list[int]:
    """Torch's pairs are (y, x)."""
    return [value[-1], value[0]] if isinstance(value, Sequence) else [value, value]


NAMES = {
    "conv2d": conv2d,
    "conv_transpose2d": conv_transpose2d,
    "no_weight_gradients": no_weight_gradients,
    "enabled": True,
    "weight_gradients_disabled": False,
}
