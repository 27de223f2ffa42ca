"""What all the ops promise alike: layouts, checks, threads and backends."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracles import LAYOUTS, strided
from torch.autograd import forward_ad

from ganblot_fast import backend, ops

X, WEIGHT, STYLES = torch.ones(2, 3, 6, 7), torch.ones(4, 3, 3, 3), torch.ones(2, 3)


def image_ops(x):
    f = ops.setup_filter([1, 3, 3, 1], x.device)
    weight = torch.arange(4.0 * x.shape[1] * 9).sin().view(4, -1, 3, 3)
    return [
        ops.bias_act(x, weight[0, :, 0, 0], act="lrelu"),
        ops.upsample2d(x, f),
        ops.conv2d(x, weight, stride=2),
        ops.modulated_conv2d(x, weight, x[:, :, 0, 0], padding=1),
        ops.modulated_conv2d(x, weight, x[:, :, 0, 0], up=2, padding=1, resample_filter=f),
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_only_channels_last_input_gives_channels_last_output(any_backend, layout, requires_grad):
    wanted = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    for y in image_ops(strided(torch.randn(2, 3, 6, 7, requires_grad=requires_grad), layout)):
        assert y.is_contiguous(memory_format=wanted)


@pytest.mark.parametrize(("outputs", "side"), [(1, 7), (4, 3)])
@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_one_channel_or_pixel_keeps_later_ops_contiguous(cpu, outputs, side, stride, requires_grad):
    weight = torch.ones(outputs, 3, 3, 3, requires_grad=requires_grad)
    y = ops.conv2d(torch.ones(2, 3, side, side), weight, stride=stride)
    assert torch.conv2d(y, torch.ones(5, outputs, 3, 3), padding=2).is_contiguous()


def test_an_empty_batch_gives_an_empty_result(any_backend):
    x = torch.empty(0, 3, 6, 7, requires_grad=True)
    results = [*image_ops(x), *image_ops(x.detach()), ops.soft_histogram(x, (0, 1))]
    assert all(len(y) == 0 for y in results)
    sum(y.sum() for y in results).backward()
    assert x.grad.shape == x.shape


def test_several_python_threads_at_once():
    def work(x):
        with backend("cpu"):
            return [*image_ops(x), ops.soft_histogram(x, (-1, 1))]

    images = [torch.randn(2, 5 + 7 * i, 40 + i, 50 - i) for i in range(4)]
    expected = [work(x) for x in images]
    with ThreadPoolExecutor(4) as pool:
        for ours, alone in zip(pool.map(work, images * 5), expected * 5, strict=True):
            torch.testing.assert_close(ours, alone)


BAD_CALLS = [
    ("x", lambda: ops.bias_act([1.0])),
    ("x", lambda: ops.bias_act(X.long())),
    ("b", lambda: ops.bias_act(X, torch.ones(4))),
    ("b", lambda: ops.bias_act(X, torch.ones(3, device="meta"))),
    ("dim", lambda: ops.bias_act(X, torch.ones(3), dim=4)),
    ("act", lambda: ops.bias_act(X, act="gelu")),
    ("clamp", lambda: ops.bias_act(X, clamp=-1)),
    ("gain", lambda: ops.bias_act(X, gain="2")),
    ("x", lambda: ops.upfirdn2d(X[0], None)),
    ("x", lambda: ops.upfirdn2d(X, torch.ones(9, 9))),
    ("f", lambda: ops.upfirdn2d(X, torch.ones(2, 2, 2))),
    ("f", lambda: ops.upfirdn2d(X, torch.ones(2, requires_grad=True))),
    ("f", lambda: ops.setup_filter([1, -1])),
    ("up", lambda: ops.upsample2d(X, None, up=0)),
    ("down", lambda: ops.downsample2d(X, None, down=1.5)),
    ("padding", lambda: ops.filter2d(X, None, padding=[1, 2, 3])),
    ("weight", lambda: ops.modulated_conv2d(X, WEIGHT[:, :2], STYLES)),
    ("styles", lambda: ops.modulated_conv2d(X, WEIGHT, STYLES[:1])),
    ("noise", lambda: ops.modulated_conv2d(X, WEIGHT, STYLES, torch.ones(6, 7))),
    ("bias", lambda: ops.modulated_conv2d(X, WEIGHT, STYLES, bias=torch.ones(3))),
    ("resample_filter", lambda: ops.modulated_conv2d(X, WEIGHT, STYLES, resample_filter=[1, 1])),
    ("x", lambda: ops.conv2d(X[..., :2], WEIGHT)),
    ("value_range", lambda: ops.soft_histogram(X, (1, 1))),
    ("value_range", lambda: ops.soft_histogram(X, 256)),
    ("bins", lambda: ops.soft_histogram(X, (0, 1), 0)),
    ("bins", lambda: ops.soft_histogram(X, (0, 1), 10**9)),
    ("weights", lambda: ops.soft_histogram(X, (0, 1), weights=torch.ones(6))),
    ("target", lambda: ops.histogram_loss(X, X[:, :1], (0, 1))),
    ("distance", lambda: ops.histogram_loss(X, X, (0, 1), distance="kl")),
    ("backend", lambda: backend("fastest").__enter__()),
]


@pytest.mark.parametrize(("name", "call"), BAD_CALLS)
def test_a_bad_argument_is_named(name, call):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        call()


@pytest.mark.parametrize(
    "op", [ops.bias_act, lambda x: ops.filter2d(x, None), lambda x: ops.conv2d(x, WEIGHT)]
)
@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # torch's own, on first use
def test_the_kernels_refuse_forward_mode_derivatives(cpu, op):
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        op(forward_ad.make_dual(X, X))


def test_a_forced_backend_never_falls_back():
    with backend("cpu"), pytest.raises(RuntimeError, match="x is on meta"):
        ops.bias_act(X.to("meta"))


def test_importing_the_ops_loads_nothing_else():
    script = (
        "import sys, ganblot_fast.ops;"
        "print(sorted({'PIL', 'triton', 'open_clip', 'scipy', 'typer'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
