import math

import numpy as np
import pytest
import torch
from oracles import LAYOUTS, assert_close, assert_gradchecks, assert_same_derivatives, strided

from ganblot_fast import ops

FORMULAS = {
    "linear": lambda x: x,
    "relu": lambda x: x * (x > 0) * math.sqrt(2),
    "lrelu": lambda x: torch.maximum(x, 0.2 * x) * math.sqrt(2),
    "tanh": lambda x: 1 - 2 / (1 + (2 * x).exp()),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "elu": lambda x: torch.where(x > 0, x, x.expm1()),
    "selu": lambda x: 1.0507009873554805 * torch.where(x > 0, x, 1.6732632423543772 * x.expm1()),
    "softplus": lambda x: x.exp().log1p(),
    "swish": lambda x: x / (1 + (-x).exp()) * math.sqrt(2),
}


@pytest.mark.parametrize("act", FORMULAS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matches_the_formula_at_every_order(any_backend, act, layout):
    x, b = strided(torch.randn(2, 19, 5, 7), layout), torch.randn(19)
    assert_same_derivatives(
        lambda x, b: ops.bias_act(x, b, act=act, clamp=1.25),
        lambda x, b: FORMULAS[act](x + b[:, None, None]).clamp(-1.25, 1.25),
        [x, b],
    )


@pytest.mark.parametrize(
    "shape", [(37,), (3, 1), (5, 33), (2, 1, 17), (2, 3, 1, 5, 4), (3, 7, 4099)]
)
def test_bias_along_any_axis_of_any_rank(any_backend, shape):
    x = torch.randn(shape)
    for dim in range(-len(shape), len(shape)):
        b = torch.randn(shape[dim])
        assert_close(ops.bias_act(x, b, dim), (x.movedim(dim, -1) + b).movedim(-1, dim))


@pytest.mark.parametrize(("alpha", "gain"), [(0.5, 1), (3, 0.5), (-0.5, 2), (0.1, -2), (0, 1)])
def test_any_slope_and_gain(any_backend, alpha, gain):
    assert_same_derivatives(
        lambda x: ops.bias_act(x, act="lrelu", alpha=np.float32(alpha), gain=gain),
        lambda x: torch.where(x > 0, x, alpha * x) * gain,
        [torch.randn(4, 9)],
    )


def test_worked_second_order(any_backend):
    x = torch.tensor([[-1.0, 2.0]], requires_grad=True)
    y = ops.bias_act(x, torch.zeros(2), act="lrelu")
    (g,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    assert_close(g, torch.tensor([[-0.16, 8]]))
    assert_close(torch.autograd.grad(g.square().sum(), x)[0], torch.tensor([[-0.0512, 64]]))


def test_edges(any_backend):
    x = torch.tensor([0.0, math.nan, -math.inf, 9.0], requires_grad=True)
    y = ops.bias_act(x, act="lrelu", gain=1, clamp=2)
    torch.testing.assert_close(y, torch.tensor([0, math.nan, -2, 2]), equal_nan=True)
    y.sum().backward()
    assert x.grad[[0, 2, 3]].tolist() == pytest.approx([0.2, 0, 0])
    assert ops.bias_act(x, act="relu")[2] == 0
    assert ops.bias_act(x, clamp=0)[3] == 0
    assert ops.bias_act(torch.empty(0, 3), torch.ones(3)).shape == (0, 3)


def test_relu_stops_an_infinite_gradient(any_backend):
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    ops.bias_act(x, act="relu", gain=1).sqrt().sum().backward()
    assert x.grad.tolist() == [0, 0.25]


def test_half_input_with_fp32_bias(any_backend):
    x = (torch.randn(3, 21) * 2).half().requires_grad_()
    b = torch.randn(21, requires_grad=True)
    y = ops.bias_act(x, b, act="lrelu", clamp=0.7)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, b.grad.dtype) == (torch.half, torch.half, torch.float32)
    exact = FORMULAS["lrelu"](x.double() + b)
    assert_close(y, exact.clamp(-0.7, 0.7))
    assert (x.grad[exact.abs() > 0.71] == 0).all()


def test_a_linear_result_may_be_changed_in_place(any_backend):
    x = torch.randn(2, 3, requires_grad=True)
    ops.bias_act(x, torch.ones(3), gain=2).add_(1).sum().backward()
    assert (x.grad == 2).all()


def test_a_clamped_linear_result_may_be_changed_in_place(any_backend):
    x = torch.tensor([0.5, 3.0], requires_grad=True)
    ops.bias_act(x, clamp=1).add_(5).sum().backward()
    assert x.grad.tolist() == [1, 0]


@pytest.mark.parametrize("act", ["lrelu", "swish"])
def test_gradcheck(fp64_backend, act):
    assert_gradchecks(
        lambda x, b: ops.bias_act(x, b, act=act, clamp=1), torch.randn(2, 3, 4), torch.randn(3)
    )
