"""What is particular to the Triton backend: blocks, phases, index widths and refusals."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import oracles
import pytest
import torch
import torch.nn.functional as F
from oracles import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from ganblot_fast import backend, ops
from ganblot_fast.ops import dispatch, gpu_backends, histogram, noise, self_check
from ganblot_fast.ops.primitives import Cells, Epilogue, Ramp, Window
from ganblot_fast.ops.samples import Samples
from ganblot_fast.ops.tensors import layout_of
from ganblot_fast.ops.triton_tiles import TILES

triton_backend = pytest.importorskip("ganblot_fast.ops.triton_backend")
kernels = gpu_backends.load("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
LAYOUTS = [torch.contiguous_format, torch.channels_last]
CELLS = Cells(128.0, 128.5, 257, 2)


@pytest.fixture(autouse=True)
def seeded_with_nan_results_and_no_tf32(monkeypatch):
    def new_result(*args, **kwargs):
        return allocate(*args, **kwargs).fill_(math.nan)

    allocate = triton_backend.new_result
    monkeypatch.setattr(triton_backend, "new_result", new_result)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)


@pytest.fixture(params=["int32", "int64"])
def index_width(request, monkeypatch):
    if request.param == "int64":
        monkeypatch.setattr(triton_backend, "_INT32_REACH", 0)


def randn(*shape, dtype=torch.float32, layout=torch.contiguous_format):
    return torch.randn(shape, device=DEVICE).to(dtype).contiguous(memory_format=layout)


def check_layer(x, filters, taps, window, blur=None, name="triton"):
    """Compare a convolution that uses every field of the epilogue with the definition, in fp64."""
    batch, channels = x.shape[:2]
    weight = randn(filters, channels, *taps) / math.sqrt(channels * math.prod(taps))
    size = window.output_size(x.shape, taps, (1, 1) if blur is None else blur.shape)
    styles, scale, bias = randn(channels, batch).T, randn(batch, filters), randn(2 * filters)[::2]
    grain = randn(*size).expand(batch, 1, -1, -1)
    residual = randn(1, filters, *size, dtype=x.dtype).expand(batch, -1, -1, -1)
    epilogue = Epilogue(scale, grain, bias, Ramp(0.2, 1.5, 2.0), residual)
    y = gpu_backends.load(name).convolve(x, weight, window, blur, styles, epilogue)

    with torch.device(DEVICE):
        scaled = x.double() * styles[:, :, None, None]
        expected = oracles.upfirdn2d(scaled, blur, window.up, (1, 1), window.padding, True)
    expected = F.conv2d(expected, weight.double(), stride=window.down[::-1])
    expected = expected * scale[:, :, None, None] + grain + bias[:, None, None]
    expected = (F.leaky_relu(expected, 0.2) * 1.5).clamp(-2, 2) + residual
    assert y.dtype == x.dtype and y.is_contiguous(memory_format=layout_of(x))
    assert_close(y, expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(("channels", "filters"), [(16, 144), (5, 67)])
def test_convolution_spans_several_tiles(dtype, layout, channels, filters):
    x = randn(2, channels, 11, 13, dtype=dtype, layout=layout)
    check_layer(x, filters, (3, 3), Window(padding=(1, 1, 1, 1)))


@pytest.mark.usefixtures("index_width")
@pytest.mark.parametrize(
    ("taps", "window"),
    [
        ((3, 3), Window(up=(2, 2), padding=(2, 1, 2, 1))),
        ((4, 5), Window(up=(3, 2), padding=(-2, 6, 5, -1))),
        ((1, 2), Window(up=(3, 2))),  # most phases have no taps
        ((3, 3), Window(up=(4, 4), padding=(-9, -15, -7, -9))),  # fewer outputs than phases
        ((4, 2), Window(down=(3, 2), padding=(-1, 2, 3, 0))),
    ],
)
@pytest.mark.parametrize("name", ["triton", "triton-cudnn"])
def test_convolution_phases_and_strides(taps, window, name):
    check_layer(randn(2, 3, 5, 7), 4, taps, window, name=name)


@pytest.mark.parametrize("name", ["triton", "triton-cudnn", "reference"])
@pytest.mark.parametrize(
    ("dtype", "layout", "filters"),
    [(DTYPES[0], LAYOUTS[0], 3), (DTYPES[1], LAYOUTS[1], 67), (DTYPES[2], LAYOUTS[1], 1)],
    ids=str,
)
def test_epilogue_behind_the_blur(name, dtype, layout, filters):
    x, window = randn(2, 5, 3, 4, dtype=dtype, layout=layout), Window((2, 2), padding=(3, 2, 4, 1))
    check_layer(x, filters, (3, 3), window, randn(4, 3) / 2, name)


def test_an_upsampling_layer_is_four_phases_and_one_blur(monkeypatch):
    launched = []
    monkeypatch.setattr(triton_backend, "_launch", lambda kernel, *_, **__: launched.append(kernel))
    operands = randn(2, 3, 4, 4), randn(5, 3, 3, 3), randn(2, 3), randn(8, 8)
    with backend("triton"):
        ops.modulated_conv2d(*operands, 2, 1, 1, randn(4, 4), bias=randn(5), act="lrelu")
    assert launched == [triton_backend.modulated_conv2d] * 4 + [triton_backend.upfirdn2d]


@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize("primitive", self_check.PRIMITIVES)
def test_every_tile_set(name, primitive):
    samples = Samples(torch.device(DEVICE), torch.float16, torch.channels_last)
    assert self_check.find_fault(gpu_backends.load(name), primitive, samples) is None


@pytest.mark.usefixtures("index_width")
def test_noise_has_the_bits_of_the_reference():
    keys = torch.tensor([[0, 1, 0, 2**32 - 1], [0, 0, 1, 2**31]]).T
    with backend("reference"):
        expected = noise.keyed_noise(keys, 37, 29)
    with backend("triton"):
        assert torch.equal(noise.keyed_noise(keys.to(DEVICE), 37, 29).cpu(), expected)


@pytest.mark.parametrize(("batch", "index"), [(2, "int32"), (600, "int64")])
@pytest.mark.parametrize("primitive", self_check.PRIMITIVES)
def test_indices_widen_for_huge_tensors(monkeypatch, primitive, batch, index):
    seen = set()

    def record(kernel, *arguments, INDEX, **options):
        seen.add(str(INDEX))

    monkeypatch.setattr(type(triton_backend.bias_act), "run", record)
    samples = Samples(torch.device("meta"), torch.float16, torch.channels_last)
    sizes = [(batch, 2, 2048, 2048), *[2] * (primitive == "convolve")]
    getattr(kernels, primitive)(*getattr(samples, primitive)(*sizes))
    assert seen == {index}


@pytest.mark.parametrize("name", ["triton", "triton-cudnn", "reference"])
def test_no_op_needs_the_host_at_any_order(monkeypatch, name):
    """Meta tensors have no values to read back. An upload would show as a tensor on the CPU."""
    devices = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            devices.update(part.device.type for part in args if isinstance(part, torch.Tensor))
            return function(*args, **kwargs or {})

    monkeypatch.setattr(dispatch, "select", lambda x: gpu_backends.load(name))
    monkeypatch.setattr(triton_backend, "_launch", lambda *_, **__: None)
    x, weight, styles, f = (
        torch.empty(shape, device="meta", dtype=torch.float16)
        for shape in [(2, 3, 8, 8), (4, 3, 3, 3), (2, 3), (4, 4)]
    )

    def loss():
        y = ops.modulated_conv2d(x, weight, styles, None, 2, 1, 1, f, act="lrelu", clamp=2)
        y = ops.bias_act(ops.downsample2d(y, f), act="swish")
        return ops.histogram_loss(y, y[:1], (-1, 1), kernel="quadratic", weights=y[:, :1])

    with Watch():
        loss()
        inputs = [tensor.requires_grad_() for tensor in (x, weight, styles)]
        first = torch.autograd.grad(loss(), inputs, create_graph=True)
        torch.autograd.grad(sum(grad.square().sum() for grad in first), inputs)
    assert devices == {"meta"}


@pytest.mark.usefixtures("index_width")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("op", ["bias_act", "upfirdn2d", "soft_histogram"])
def test_op_and_gradient_span_several_blocks(op, dtype, layout):
    arguments = {
        "bias_act": dict(b=randn(5), act="lrelu"),
        "upfirdn2d": dict(f=randn(3, 4), up=[2, 3], down=[3, 2], padding=[-1, 3, 4, 0]),
        "soft_histogram": dict(value_range=(-2, 2), bins=37, weights=randn(2, 1, 13, 19).abs()),
    }[op]
    x = randn(2, 5, 13, 19, dtype=dtype, layout=layout).requires_grad_()
    wide = x.detach().double().requires_grad_()
    with backend("triton"):
        y = getattr(ops, op)(x, **arguments)
    with backend("reference"):
        expected = getattr(ops, op)(wide, **arguments)
    grad = randn(*y.shape, dtype=y.dtype)
    y.backward(grad)
    expected.backward(grad.double())
    assert_close(y, expected, oracles.TOLERANCE[dtype])
    assert_close(x.grad, wide.grad, oracles.TOLERANCE[dtype])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("clamp", [None, 0, 2])
@pytest.mark.parametrize("act", ["linear", "relu", "lrelu"])
def test_activation_of_nan_and_infinity(act, clamp):
    x = torch.tensor([math.nan, math.inf, -math.inf, -1, 0, 1], device=DEVICE)
    with backend("triton"):
        y = ops.bias_act(x, act=act, clamp=clamp)
    with backend("reference"):
        torch.testing.assert_close(y, ops.bias_act(x, act=act, clamp=clamp), equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("clamp", [1.3, 1.7])  # half precision rounds one down and one up
def test_clamped_values_pass_no_gradient(clamp, dtype):
    x = torch.tensor([-9, -1, 1, 9], dtype=dtype, device=DEVICE, requires_grad=True)
    with backend("triton"):
        ops.bias_act(x, act="lrelu", alpha=0.5, gain=1, clamp=clamp).sum().backward()
    assert x.grad.tolist() == [0, 0.5, 1, 0]


def test_empty_batch():
    x = randn(0, 3, 5, 7).requires_grad_()
    with backend("triton"):
        y = ops.conv2d(x, randn(4, 3, 3, 3), randn(4), act="lrelu")
        result = ops.soft_histogram(ops.upsample2d(y, randn(4, 4)), (-1, 1), 8)
    result.sum().backward()
    assert result.shape == (0, 4, 8) and x.grad.shape == x.shape


def test_flat_full_size_scan_sums_accurately():
    tiles = TILES["triton"]
    if DEVICE == "cpu":  # the interpreter takes milliseconds for each block
        tiles = tiles._replace(block=1 << 17)
    x = torch.full((1, 3072 * 2304), 0.3137, device=DEVICE)
    expected = histogram.reference(x[:, :1], None, CELLS) * x.numel()
    assert_close(triton_backend.TritonBackend(tiles).cell_moments(x, None, CELLS), expected, 1e-8)


def test_order_of_atomics_changes_no_bit():
    # Half-precision weights have the same total in any order, and so the same rounding grid.
    x, weights = randn(2, 3000) / 50, (2 * randn(2, 3000)).exp().half()
    order = torch.randperm(3000, device=DEVICE)
    moments = kernels.cell_moments(x, weights, CELLS)
    assert torch.equal(moments, kernels.cell_moments(x[:, order], weights[:, order], CELLS))
    assert_close(moments, histogram.reference(x, weights, CELLS), 1e-11)


def test_nan_and_infinity_are_never_indices():
    x = torch.tensor([[math.nan, 0.3], [math.inf, -math.inf], [3e38, -3e38]], device=DEVICE)
    moments = kernels.cell_moments(x, None, CELLS)
    torch.testing.assert_close(moments, histogram.reference(x, None, CELLS), equal_nan=True)
    assert torch.equal(kernels.cell_polynomial(x, randn(3, 257, 2), CELLS).isnan(), x.isnan())


def test_threads_do_not_disturb_each_other():
    inputs = [randn(5000) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: kernels.bias_act(x, None, 0, Ramp(0.0)), inputs))
    assert torch.equal(torch.stack(results), torch.stack(inputs).relu())


@pytest.mark.parametrize(("change", "reason"), [(torch.float64, "float64"), ("meta", "on meta")])
def test_refusals(change, reason):
    with backend("triton"), pytest.raises(RuntimeError, match=reason):
        ops.bias_act(randn(3).to(change))


def test_cpu_tensors_need_the_interpreter():
    script = (
        "import torch, ganblot_fast.ops.dispatch as d; print(d.refusal('triton', torch.ones(1)))"
    )
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert "x is on cpu" in output and "TRITON_INTERPRET=1" in output
