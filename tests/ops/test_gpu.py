"""What the GPU backends promise beyond right values. Without a card, Triton is interpreted."""

import oracles
import pytest
import torch
from oracles import assert_close

from ganblot_fast import backend, ops
from ganblot_fast.ops import noise

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
pytestmark = pytest.mark.filterwarnings("error:not using the")  # `auto` must not hide a fault

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def layer(x, weight, styles, bias, f, up):
    # No kink: rounding could put a value on its other side.
    return ops.modulated_conv2d(x, weight, styles, None, up, 1, 1, f, bias=bias, gain=1.5)


OPS = {
    "bias_act": lambda x, weight, styles, bias, f: ops.bias_act(x, bias, act="lrelu"),
    "upfirdn2d": lambda x, weight, styles, bias, f: ops.upsample2d(x, f),
    "layer": lambda *operands: layer(*operands, up=1),
    "upsampling layer": lambda *operands: layer(*operands, up=2),
    "histogram": lambda x, *_: ops.soft_histogram(x, (-2, 2), 16, kernel="quadratic"),
}


def operands(dtype=torch.float32, layout=torch.channels_last, shape=(2, 5, 3, 7)):
    batch, channels = shape[:2]
    x = torch.empty(shape, dtype=dtype, memory_format=layout).normal_()
    weight, styles = torch.randn(channels, channels, 3, 3), torch.randn(batch, channels)
    return x, weight, styles, torch.randn(channels), torch.rand(4, 4) / 8


def three_orders(op, x, *others):
    """The fused result, then the differentiable one and its two derivatives. No host is needed."""
    fused, x = OPS[op](x, *others), x.detach().requires_grad_()
    y = OPS[op](x, *others)
    (first,) = torch.autograd.grad(y.float().square().sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.float().square().sum(), x)
    return [fused, y.detach(), first.detach(), second]


def every_op(*arguments):
    return [result for op in OPS for result in three_orders(op, *arguments)]


def assert_equal(results, expected):
    assert all(torch.equal(*pair) for pair in zip(results, expected, strict=True))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_every_dtype_and_layout_at_every_order(gpu, op, layout, dtype):
    x, *others = operands(dtype, LAYOUTS[layout])
    fused = OPS[op](x, *others)
    # The same probes for both, so that each order is held to the error of one pass.
    grad, probe = torch.randn_like(fused), torch.randn_like(x)

    def derivatives(x, grad, probe, *others):
        x, grad = x.detach().requires_grad_(), grad.detach().requires_grad_()
        y = OPS[op](x, *others)
        (first,) = torch.autograd.grad(y, x, grad, create_graph=True)
        return y, first, *torch.autograd.grad(first, grad, probe)

    arguments = x, grad, probe, *others
    with backend("reference"), torch.device("cpu"):
        exact = derivatives(*(tensor.cpu().double() for tensor in arguments))
    for ours, theirs in zip((fused, *derivatives(*arguments)), (exact[0], *exact), strict=True):
        assert_close(ours, theirs, oracles.TOLERANCE[dtype])


@pytest.mark.parametrize("op", OPS)
def test_a_lazily_negated_input(gpu, op):
    x, *others = operands(layout=torch.contiguous_format)
    assert torch.equal(OPS[op](torch._neg_view(x), *others), OPS[op](-x, *others))


def test_noise_has_the_bits_that_it_has_on_a_cpu(gpu):
    keys = torch.tensor([[0, 0], [1, 0], [2**32 - 1, 2**31]])
    ours = noise.keyed_noise(keys, 31, 77)
    with backend("reference"):
        assert torch.equal(ours.cpu(), noise.keyed_noise(keys.cpu(), 31, 77))


def test_runs_repeat_bit_for_bit(gpu):
    runs, shape = (20, (4, 16, 32, 32)) if torch.cuda.is_available() else (1, (1, 2, 3, 3))
    arguments = operands(shape=shape)
    expected = every_op(*arguments)
    for _ in range(runs):
        assert_equal(every_op(*arguments), expected)


@needs_card
def test_nothing_waits_for_the_card(gpu):
    arguments = operands()
    expected = every_op(*arguments)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = every_op(*arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_equal(results, expected)


@needs_card
def test_kernels_queue_on_the_current_stream(gpu):
    x, *others = operands()
    expected, late = every_op(x, *others), torch.full_like(x, torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        every_op(x, *others)  # fills this stream's memory pool, since allocating may synchronise
        torch.cuda._sleep(1 << 30)  # a kernel on any other stream would run first, and read NaN
        results = every_op(late.copy_(x), *others)
    torch.cuda.synchronize()
    assert_equal(results, expected)


@needs_card
def test_a_captured_graph_replays_on_new_values(gpu):
    (x, *others), graph, stream = operands(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        every_op(x, *others)
    with torch.cuda.graph(graph, stream=stream):
        results = every_op(x, *others)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_equal(results, every_op(x, *others))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_kernels_run_on_the_device_of_their_input(gpu):
    arguments = operands()
    results = every_op(*(tensor.to("cuda:1") for tensor in arguments))
    assert torch.cuda.current_device() == 0
    for ours, theirs in zip(results, every_op(*arguments), strict=True):
        assert ours.device.index == 1
        assert_close(ours, theirs)


def test_the_last_sample_of_a_huge_batch_equals_it_alone(gpu):
    """Over 2**31 elements on a card. The interpreter takes a small batch through the same steps."""
    shape = (2, 16, 4, 4)
    if torch.cuda.is_available():
        if torch.cuda.mem_get_info()[0] < 24 << 30:
            pytest.skip("needs 24 GiB of free GPU memory")
        shape = (2**11 + 1, 16, 256, 256)
    x, weight, styles, bias, f = operands(torch.float16, shape=shape)
    calls = [
        lambda x, styles: ops.bias_act(x, bias, act="lrelu"),
        lambda x, styles: ops.filter2d(x, f),
        lambda x, styles: layer(x, weight, styles, bias, f, 1),
        lambda x, styles: layer(x[..., ::2, ::2], weight, styles, bias, f, 2),
        lambda x, styles: ops.soft_histogram(x, (-2, 2), 16),
    ]
    for call in calls:
        assert_close(call(x, styles)[-1:].clone(), call(x[-1:], styles[-1:]))
    del x
    torch.cuda.empty_cache()
