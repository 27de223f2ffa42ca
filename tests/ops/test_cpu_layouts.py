"""The kernels that only move values, against torch's own copies."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from oracles import assert_close

from ganblot_fast import ops
from ganblot_fast.ops import cpu_backend

FORMATS = (torch.contiguous_format, torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_relayout(cpu, dtype):
    pick = random.Random(0)
    sizes = [[pick.randint(1, most) for most in (3, 40, 9, 30)] for _ in range(30)]
    for size in [*sizes, (2, 300, 23, 29), (1, 3, 200, 170), (1, 20_000, 1, 3)]:
        for source, target in (FORMATS, FORMATS[::-1]):
            x = torch.randn(size, dtype=dtype).contiguous(memory_format=source)
            y = cpu_backend.relayout(x, target)
            assert y.is_contiguous(memory_format=target)
            assert torch.equal(y, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [(1, 1), (1, 7), (5, 1), (35, 70), (150, 19)])
def test_weights_pack_from_any_order_of_axes(cpu, dtype, size):
    weight = torch.randn(*size, 3, 3, dtype=dtype)
    assert_close(cpu_backend.filter_energy(weight), weight.square().sum((2, 3)))
    for order, flip in itertools.product(itertools.permutations(range(4)), (False, True)):
        stored = torch.empty_permuted(weight.shape, order, dtype=dtype).copy_(weight)
        packed = cpu_backend.pack_weight(stored, flip)
        assert packed.permute(1, 2, 3, 0).is_contiguous()
        assert torch.equal(packed, weight.flip(2, 3) if flip else weight)


def test_results_that_bypass_the_cache(cpu):
    x, bias = torch.randn(1, 51, 497, 499), torch.randn(51)  # just over 48 MB, and unaligned
    assert_close(ops.bias_act(x, bias), x + bias[:, None, None])
    interleaved = cpu_backend.relayout(x, torch.channels_last)
    assert torch.equal(interleaved, x)
    assert torch.equal(ops.upfirdn2d(interleaved, None, padding=1), F.pad(x, [1] * 4))
