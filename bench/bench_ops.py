"""Each op on our kernels and on its PyTorch reference: pytest bench/bench_ops.py"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor

from ganblot_fast import backend, ops

FILTER = ops.setup_filter([1, 3, 3, 1])


def _modulated(x: Tensor, up: int) -> Callable[[], Tensor]:
    batch, channels = x.shape[:2]
    weight, styles = torch.randn(channels // up, channels, 3, 3), torch.randn(batch, channels)
    bias = torch.randn(channels // up)
    settings = {"up": up, "padding": 1, "resample_filter": FILTER, "bias": bias, "act": "lrelu"}
    return partial(ops.modulated_conv2d, x, weight, styles, **settings)  # type: ignore[arg-type]


CALLS: dict[str, Callable[[Tensor], Callable[[], Tensor]]] = {
    "modulated_conv2d": partial(_modulated, up=1),
    "modulated_conv2d up": partial(_modulated, up=2),
    "bias_act": lambda x: partial(ops.bias_act, x, torch.randn(x.shape[1]), act="lrelu"),
    "upsample2d": lambda x: partial(ops.upsample2d, x, FILTER),
    "downsample2d": lambda x: partial(ops.downsample2d, x, FILTER),
    "histogram_loss": lambda x: partial(ops.histogram_loss, x[:, :1], x[:, 1:2], (-1, 1)),
}
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


@pytest.mark.parametrize("name", ["cpu", "reference"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("channels", "side"), [(512, 8), (512, 32), (128, 128)])
@pytest.mark.parametrize("op", CALLS)
@pytest.mark.benchmark(max_time=0.3, min_rounds=3)
def test_forward(benchmark: Any, op: str, channels: int, side: int, layout: str, name: str) -> None:
    torch.manual_seed(0)
    call = CALLS[op](torch.randn(2, channels, side, side).to(memory_format=LAYOUTS[layout]))
    with backend("reference"):
        expected = call()
    benchmark.group = f"{op} [2, {channels}, {side}, {side}] {layout}"
    with backend(name):
        assert (benchmark(call) - expected).norm() <= 2e-5 * expected.norm()
