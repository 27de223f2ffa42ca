"""Runs someone else's linear layers on the faster of torch's two CPU libraries."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


class LinearOnOneDnn(torch.overrides.TorchFunctionMode):
    """For fp32 inference. Torch's default, MKL, runs at under half speed on AMD processors."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.linear and args[0].is_cpu and torch.backends.mkldnn.is_available():
            return _linear(*args, **kwargs or {})
        return function(*args, **kwargs or {})
