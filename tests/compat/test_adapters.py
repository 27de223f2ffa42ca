import inspect
import itertools

import numpy as np
import oracles
import pytest
import torch
import torch.nn.functional as F
from oracles import assert_close, assert_gradchecks, assert_same_derivatives

from ganblot_fast import backend

SQUARE = torch.tensor([[[[1.0, 2], [3, 4]]]])


@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_no_argument_is_ignored(load, name):
    x, zero = -torch.ones(1, 1), torch.zeros(1)
    op, basicsr = load("op"), load("basicsr.ops.fused_act")
    with backend(name):
        results = [
            op.fused_leaky_relu(x, None, 0.5, 1),
            op.FusedLeakyReLU(1, False, 0.5, 1)(x),
            basicsr.fused_leaky_relu(x, zero, 0.5, 1),
            basicsr.FusedLeakyReLU(1, 0.5, 1)(x),
            load("torch_utils.ops.bias_act").bias_act(x, zero, 1, "lrelu", np.float32(0.5), 1),
        ]
    assert [y.item() for y in results] == [-0.5] * 5


def test_two_pad_values_mean_what_each_project_means(load):
    one = torch.ones(1, 1)
    nvlabs = load("torch_utils.ops.upfirdn2d").upfirdn2d(SQUARE, one, padding=(1, 0))
    assert nvlabs[0, 0].tolist() == [[0, 1, 2, 0], [0, 3, 4, 0]]
    for name in ("op", "basicsr.ops.upfirdn2d"):
        y = load(name).upfirdn2d(SQUARE, one, pad=(1, 0))
        assert y[0, 0].tolist() == [[0, 0, 0], [0, 1, 2], [0, 3, 4]]
    with pytest.raises(ValueError, match="pad must be"):
        load("op").upfirdn2d(SQUARE, one, pad=1)


def test_rosinality_results_can_be_viewed(load):
    x, f = oracles.strided(torch.randn(2, 3, 5, 7), "channels_last"), torch.randn(2, 3)
    y = load("op").upfirdn2d(x, f, (2, 1), (1, 2), (3, 0, 1, 2))
    assert_close(y, oracles.upfirdn2d(x, f, (2, 1), (1, 2), (3, 0, 1, 2)))
    assert y.is_contiguous() and load("op").fused_leaky_relu(x).is_contiguous()


def test_impl_is_the_last_argument(load):
    module = load("torch_utils.ops.upfirdn2d")
    assert list(inspect.signature(module.upsample2d).parameters)[-2:] == ["gain", "impl"]
    f = module.setup_filter([1, 3, 3, 1])
    expected = [[9, 15, 21, 18], [18, 28, 36, 30], [30, 44, 52, 42], [27, 39, 45, 36]]
    assert module.upsample2d(SQUARE, f, gain=16)[0, 0].tolist() == expected
    with backend("cuda"):  # which cannot take these tensors
        assert module.upsample2d(SQUARE, f, 2, 0, False, 16, "ref")[0, 0].tolist() == expected
    with pytest.raises(ValueError, match="impl must be one of cuda, ref"):
        module.filter2d(SQUARE, f, impl="fast")


def test_nvlabs_helpers(load):
    module = load("torch_utils.ops.upfirdn2d")
    assert module._get_filter_size(torch.ones(2, 3)) == (3, 2)
    assert module._parse_padding([1, 2]) == (1, 1, 2, 2)
    table = load("torch_utils.ops.bias_act").activation_funcs
    assert {name for name in table if table[name].def_gain != 1} == {"relu", "lrelu", "swish"}
    assert table["lrelu"].func(-torch.ones(1), alpha=0.5).item() == -0.5


@pytest.mark.parametrize(("groups", "width"), [(1, 3), (3, 2), (2, 16)])
@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_conv2d_resample(load, name, groups, width):
    conv2d_resample = load("torch_utils.ops.conv2d_resample").conv2d_resample
    for case, (up, down, size) in enumerate(itertools.product((1, 2), (1, 2), (1, 3))):
        f = None if case == 6 else torch.randn(3, 4)
        flip_weight, flip_filter = case % 4 == 1, case % 3 == 1

        def ours(x, w, f=f, args=(up, down, [2, 1, 0, 1], groups, flip_weight, flip_filter)):
            return conv2d_resample(x, w, f, *args).add_(1)

        def oracle(x, w, f=f, args=(up, down, [2, 1, 0, 1]), flips=(flip_weight, flip_filter)):
            f, ones = f.flip(0, 1) if f is not None and flips[1] else f, torch.ones(2, width)
            pairs = zip(x.chunk(groups, 1), w.chunk(groups), strict=True)
            rest = ones, None, *args, f, False, flips[0]
            return torch.cat([oracles.modulated_conv2d(*pair, *rest) for pair in pairs], 1) + 1

        inputs = torch.randn(2, groups * width, 5, 6), torch.randn(groups * 2, width, size, size)
        with backend(name):
            assert_same_derivatives(ours, oracle, inputs)
    with pytest.raises(ValueError, match=r"does not fit .* channels in 5 groups"):
        conv2d_resample(*inputs, groups=5)


@pytest.mark.parametrize(
    "options",
    [{"padding": 1}, {"stride": (2, 1), "padding": (0, 2)}, {"dilation": 2}, {"padding": "same"}],
)
def test_conv2d_gradfix_is_torchs_even_when_told_to_skip_weights(load, options):
    module = load("torch_utils.ops.conv2d_gradfix")
    inputs = torch.randn(2, 3, 7, 8), torch.randn(4, 3, 3, 3), torch.randn(4)
    with module.no_weight_gradients():
        assert_same_derivatives(
            lambda *inputs: module.conv2d(*inputs, **options),
            lambda *inputs: F.conv2d(*inputs, **options),
            inputs,
        )


def test_filtered_lrelu(load):
    x, b, up, down = torch.randn(2, 3, 6, 7), torch.randn(3), torch.randn(12), torch.randn(3, 2)
    module = load("torch_utils.ops.filtered_lrelu")
    y = module.filtered_lrelu(x, up, down, b, 4, 2, [5, 4, 3, -1], 1.5, 0.3, 20, True)
    z = oracles.upfirdn2d(x + b[:, None, None], up, (4, 4), (1, 1), (5, 4, 3, -1), True, 16)
    z = (F.leaky_relu(z, 0.3) * 1.5).clamp(-20, 20)
    assert_close(y, oracles.upfirdn2d(z, down, down=(2, 2), flip_filter=True))


def test_grid_sample_has_a_second_derivative(load):
    grid_sample = load("torch_utils.ops.grid_sample_gradfix").grid_sample
    x, grid = torch.randn(2, 2, 3, 4).double(), torch.randn(2, 3, 2, 2).double()
    assert_gradchecks(lambda x: grid_sample(x, grid), x)
    assert_close(grid_sample(x, grid), F.grid_sample(x, grid, align_corners=False))
    assert torch.autograd.gradcheck(grid_sample, (x, grid.requires_grad_()))
