"""The CUDA backend against fp64. test_cuda_kernels.py runs this file in processes of its own.

GANBLOT_HOST_LIBRARY names the kernels as built for the host. Without it they run on a card.
"""

import ctypes
import math
import mmap
import os
import random
from functools import partial
from itertools import product
from unittest import mock

import oracles
import pytest
import torch
import torch.nn.functional as F
from oracles import LAYOUTS, assert_close, assert_same_derivatives, strided

from ganblot_fast import backend, ops
from ganblot_fast.ops import cuda_backend, reference_backend, self_check
from ganblot_fast.ops.noise import keyed_noise
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.samples import Samples
from ganblot_fast.ops.tensors import new_result

HOST_LIBRARY = os.environ.get("GANBLOT_HOST_LIBRARY")
DEVICE = torch.device("cpu" if HOST_LIBRARY else "cuda")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
FORMATS = (torch.contiguous_format, torch.channels_last)
OPS = {*self_check.PRIMITIVES} - {"convolve"}
RAMP = Ramp(0.2, 1.5, 2.1)


@pytest.fixture(scope="module", autouse=True)
def host():
    """Sends CPU tensors to the real binding."""
    if not HOST_LIBRARY:
        yield None
        return
    torch.ops.load_library(HOST_LIBRARY)
    library = torch.library.Library("ganblot_cuda", "IMPL")
    as_cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    for name in OPS:
        op = getattr(torch.ops.ganblot_cuda, name).default
        library.impl(name, partial(op.redispatch, as_cuda), "CPU")
        library.impl(name, lambda *_: None, "Meta")
    with mock.patch.multiple(cuda_backend, load_failure=lambda: None, refusal=lambda x: None):
        yield ctypes.CDLL(HOST_LIBRARY)
    print(f"{ctypes.CDLL(HOST_LIBRARY).kernels_launched()} different kernels ran")


@pytest.fixture(autouse=True)
def forced_with_nan_filled_outputs(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(
        cuda_backend, "new_result", lambda *a, **k: new_result(*a, **k).fill_(math.nan)
    )
    with backend("cuda"), DEVICE, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(params=product(DTYPES, FORMATS), ids=lambda case: "{}-{}".format(*case))
def samples(request):
    return Samples(DEVICE, *request.param)


def check(primitive, *arguments):
    assert self_check.judge(cuda_backend, primitive, arguments, torch.device("cpu"))[1] is None


def misaligned(x):
    return x.new_empty(x.numel() + 1)[1:].as_strided(x.shape, x.stride()).copy_(x)


@pytest.mark.parametrize("primitive", self_check.PRIMITIVES)
def test_the_check_on_first_use_passes(samples, primitive):
    assert self_check.find_fault(cuda_backend, primitive, samples) is None


@pytest.mark.parametrize("shape", [(37,), (3, 1), (5, 24), (2, 1, 16), (2, 3, 1, 5, 8), (3, 7, 99)])
def test_bias_along_any_axis(shape):
    x = torch.randn(shape)
    for dim, size in enumerate(shape):
        check("bias_act", x, torch.randn(size).half(), dim, RAMP)
    check("bias_act", x, None, 0, RAMP)


def test_values_at_the_ramps_edges():
    x = torch.tensor([0.0, math.nan, -math.inf, 9.0], requires_grad=True)
    y = ops.bias_act(x, act="lrelu", gain=1, clamp=2)
    torch.testing.assert_close(y, torch.tensor([0, math.nan, -2, 2]), equal_nan=True)
    y.sum().backward()
    assert x.grad[[0, 2, 3]].tolist() == pytest.approx([0.2, 0, 0])
    assert ops.bias_act(x, act="relu")[2] == ops.bias_act(x, clamp=0)[3] == 0
    assert ops.bias_act(x, gain=-2)[3] == -18


def test_relu_stops_an_infinite_gradient():
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    ops.bias_act(x, act="relu", gain=1).sqrt().sum().backward()
    assert x.grad.tolist() == [0, 0.25]


def test_a_lazily_negated_input():
    x = torch._neg_view(torch.ones(1, 1, 2, 4))
    assert (ops.bias_act(x) == -1).all()
    assert (ops.upfirdn2d(x, None) == -1).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_limit_that_rounds_down_still_stops_the_gradient(dtype):
    x = torch.full((8,), 5.0, dtype=dtype, requires_grad=True)
    ops.bias_act(x, clamp=1.0001).sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize(("up", "down"), [(1, 1), (2, 1), (1, 2)])
def test_tiles_at_every_offset_into_a_pack(samples, up, down):
    for i, left in enumerate(range(-2 * up, 6 * up, up)):
        # The right side makes every other output a whole number of packs wide.
        x = samples.images((2, 8, 3 + i, 9 + i))
        right = (8 * down + 3 - x.shape[3] * up - left) % (8 * down) + 8 + i % 2 * i
        window = Window((up, up), (down, down), (left, right, i % 3 * up, 3))
        check("upfirdn2d", x, samples.randn(4, 4), window)


def test_any_filter(samples):
    pick = random.Random(0)
    for channels, taps in product((1, 3, 8), ((4, 4), (1, 7), (5, 2))):
        up, down = ([pick.randint(1, 3) for _ in "xy"] for _ in range(2))
        padding = pick.randint(-2, 5), pick.randint(0, 5), pick.randint(-2, 5), pick.randint(3, 5)
        arguments = samples.images((2, channels, 5, 11)), samples.randn(*taps), up, down, padding
        assert_close(ops.upfirdn2d(*arguments), oracles.upfirdn2d(*arguments))
    odd_phase = Window((2, 2), padding=(1, 2, 2, 1))
    check("upfirdn2d", samples.images((1, 8, 4, 4)), samples.randn(4, 4), odd_phase)


def test_a_nan_reaches_only_the_outputs_under_the_filter(samples):
    for up, down in (1, 1), (2, 1), (1, 2):
        x, taps, window = samples.upfirdn2d((1, 8, 6, 16), up, down)
        x[0, 3, 2, -1] = x[0, 5, 0, 0] = math.nan
        expected = reference_backend.upfirdn2d(x.double().cpu(), taps.cpu(), window)
        assert torch.equal(cuda_backend.upfirdn2d(x, taps, window).isnan().cpu(), expected.isnan())


@pytest.mark.parametrize(("filters", "width"), [(8, 4), (8, 3), (3, 4)])
@pytest.mark.parametrize("up", [1, 2])
def test_the_epilogue_and_each_part_of_it(samples, filters, width, up):
    *layer, epilogue = samples.convolve((3, 2, 6, width), filters, up)
    shared_noise = epilogue.noise[:1].expand_as(epilogue.noise)
    own_residual = samples.randn(*epilogue.residual.shape)
    check("convolve", *layer, epilogue)
    check("convolve", *layer, Epilogue(noise=shared_noise, residual=own_residual))
    check("convolve", *layer, Epilogue(bias=epilogue.bias, ramp=Ramp(0.0, 2.0)))


def test_upsampling_without_a_blur(samples):
    x, weight, *_, styles, epilogue = samples.convolve((2, 3, 4, 4), 8, 2)
    check("convolve", x, weight, Window((2, 2), padding=(3, -1, 0, 2)), None, styles, epilogue)


def test_operands_that_begin_inside_a_pack(samples):
    shape = 2, 8, 4, 4
    for primitive in "bias_act", "bias_act_gradient", "upfirdn2d", "cell_polynomial":
        first, second, *rest = getattr(samples, primitive)(shape)
        check(primitive, misaligned(first), second, *rest)
        check(primitive, first, misaligned(second), *rest)
    x, weights, cells = samples.cell_moments(shape, 2, True)
    check("cell_moments", misaligned(x[:1]), weights[:1], cells)
    check("cell_moments", x[:1], misaligned(weights[:1]), cells)
    for up, name in product((1, 2), ("scale", "noise", "bias", "residual")):
        *layer, epilogue = samples.convolve((1, *shape[1:]), 8, up)
        check("convolve", *layer, epilogue._replace(**{name: misaligned(getattr(epilogue, name))}))


@pytest.mark.parametrize(("length", "number"), [(1, 2), (9000, 257), (4099, 2050)])
def test_moments_over_several_chunks_pieces_and_spans(length, number):
    x, cells = torch.rand(2, length) * 1.2 - 0.1, Cells(number - 1.0, 0.5, number, 3)
    weights = torch.randn(2, length) * torch.tensor([[1e-30], [1e30]])
    moments = cuda_backend.cell_moments(x, weights, cells)
    exact = reference_backend.cell_moments(x, weights, cells)
    for ours, theirs in zip(moments, exact, strict=True):
        assert_close(ours / theirs.norm(), theirs / theirs.norm(), 1e-9)
    assert torch.equal(moments, cuda_backend.cell_moments(x, weights, cells))


@pytest.mark.parametrize("weight", [1.0, 2 - 2**-23, 2**-23 - 2])
def test_a_flat_image_does_not_overflow_a_limb(weight):
    x, weights = torch.full((1, 4096), 0.999), torch.full((1, 4096), weight)
    moments = cuda_backend.cell_moments(x, weights, Cells(1.0, 0.0, 2, 2))
    assert moments[0, 0, 0] == 4096 * weight


def test_the_histogram_keeps_its_ends_and_nan_spoils_one_row():
    x = torch.tensor([[0, 1, -5, math.inf], [0, math.nan, 0, 0]]).view(2, 1, 1, 4)
    histogram = ops.soft_histogram(x, (0, 1), 4)
    assert histogram[0, 0].tolist() == [0.5, 0, 0, 0.5]
    assert histogram[1].isnan().all()
    table = torch.ones(2, 5, 2, dtype=torch.float64)
    y = cuda_backend.cell_polynomial(x.view(2, 4), table, Cells(4.0, 0.5, 5, 2))
    assert torch.equal(y.isnan(), x.view(2, 4).isnan())


def test_noise_has_the_bits_of_the_reference():
    keys = torch.tensor([[0, 0], [1, 0], [2**32 - 1, 2**31]])
    with backend("reference"):
        expected = keyed_noise(keys.cpu(), 31, 77)
    with mock.patch.object(cuda_backend, "keyed_noise", wraps=cuda_backend.keyed_noise) as kernel:
        assert torch.equal(keyed_noise(keys, 31, 77).cpu(), expected.cpu())
    assert kernel.call_count == 1


def test_an_empty_batch():
    x = torch.empty(0, 8, 4, 4)
    assert ops.bias_act(x, torch.ones(8)).shape == x.shape
    assert ops.upsample2d(x, torch.ones(4, 4)).shape == (0, 8, 8, 8)
    assert ops.modulated_conv2d(x, torch.ones(3, 8, 3, 3), torch.ones(0, 8)).shape == (0, 3, 2, 2)
    assert ops.soft_histogram(x, (0, 1), 5).shape == (0, 8, 5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 3, 5, 7), (2, 4, 6, 8)])
def test_public_ops_at_both_orders(layout, shape):
    x, f = strided(torch.randn(shape), layout), torch.randn(4, 4)
    assert_same_derivatives(
        lambda x, b: ops.bias_act(x, b, act="lrelu", gain=1.5, clamp=1.25),
        lambda x, b: (1.5 * F.leaky_relu(x + b[:, None, None], 0.2)).clamp(-1.25, 1.25),
        [x, torch.randn(shape[1])],
    )
    for window in ((2, 2), (1, 1), (2, 1, 2, 1)), ((1, 3), (2, 1), (-1, 3, 0, 2)):
        filters = (
            partial(each.upfirdn2d, f=f, **Window(*window)._asdict()) for each in (ops, oracles)
        )
        assert_same_derivatives(*filters, [x])
    assert_same_derivatives(
        lambda x, w: ops.soft_histogram(x, (-1, 2), 7, kernel="quadratic", weights=w),
        lambda x, w: oracles.soft_histogram(x, -1, 2, 7, "quadratic", w),
        [x[:1, :1], torch.rand(shape[2:])],
    )


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("up", "down"), [(1, 1), (2, 1), (1, 2)])
def test_modulated_layers_fused_and_at_both_orders(layout, up, down):
    settings = up, down, [1] * 4, torch.randn(4, 4), True, False
    x, noise = strided(torch.randn(2, 4, 6, 4), layout), torch.randn(6 * up // down, 4 * up // down)
    inputs = [x, torch.randn(4, 4, 3, 3), torch.randn(2, 4), noise, torch.randn(4)]

    def layer(*inputs):
        return ops.modulated_conv2d(*inputs[:4], *settings, bias=inputs[4], gain=1.5)

    def oracle(*inputs):
        return 1.5 * (oracles.modulated_conv2d(*inputs[:4], *settings) + inputs[4][:, None, None])

    assert_close(layer(*inputs), oracle(*inputs))
    assert_same_derivatives(layer, oracle, inputs)


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("taps", [None, (4, 4), (3, 3)])
def test_the_last_sample_of_over_2_to_the_31_values(host, monkeypatch, layout, taps):
    def untouched(like, shape, layout):
        """On the host, pages that nothing writes take no memory."""
        if not host:
            return new_result(like, shape, layout)
        pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, mmap.MAP_PRIVATE)
        strides = torch.empty(shape, device="meta", memory_format=layout).stride()
        return torch.frombuffer(pages, dtype=like.dtype).as_strided(shape, strides)

    last = Samples(DEVICE, torch.float16, layout).images((1, 8, 8, 8))
    x = untouched(last, (2**31 // last.numel() + 3, 8, 8, 8), layout)
    x[-1] = last[0]
    op = partial(ops.bias_act, b=torch.randn(8), act="lrelu")
    if taps:
        op = partial(ops.filter2d, f=torch.randn(taps))
    expected = op(last)
    monkeypatch.setattr(cuda_backend, "new_result", untouched)
    if host:
        monkeypatch.setattr(ctypes.c_uint.in_dll(host, "last_blocks"), "value", 8)
    assert torch.equal(op(x)[-1:], expected)


@pytest.mark.skipif(not HOST_LIBRARY, reason="the real library takes no meta tensors")
@pytest.mark.parametrize("primitive", sorted({*self_check.PRIMITIVES} - {"keyed_noise"}))
def test_the_backend_reads_no_value_on_the_host(primitive):
    """Reading a meta tensor raises."""
    meta = Samples(torch.device("meta"), torch.float16, torch.channels_last)
    for arguments in self_check.small_cases(primitive, meta):
        assert getattr(cuda_backend, primitive)(*arguments).is_meta
