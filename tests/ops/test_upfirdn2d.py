import random

import oracles
import pytest
import torch
from oracles import LAYOUTS, assert_close, assert_gradchecks, assert_same_derivatives, strided

from ganblot_fast import ops


def random_case(seed):
    pick = random.Random(seed)
    while True:
        shape = (
            pick.randint(1, 2),
            pick.choice([1, 3, 17, 70]),
            pick.randint(1, 9),
            pick.randint(1, 70),
        )
        taps = pick.choice([(pick.randint(1, 5), pick.randint(1, 5))] * 4 + [(8,)])
        up, down = ([pick.choice([1, 1, 2, 2, 3]) for _ in "xy"] for _ in range(2))
        padding = [pick.randint(-2, 6) for _ in range(4)]
        if (
            shape[3] * up[0] + sum(padding[:2]) >= taps[-1]
            and shape[2] * up[1] + sum(padding[2:]) >= taps[0]
        ):
            torch.manual_seed(seed)
            x = strided(torch.randn(shape), pick.choice(LAYOUTS))
            return x, (torch.randn(taps), up, down, padding, pick.random() < 0.5, 1.5)


def test_random_cases_at_every_order(any_backend):
    for seed in range(12 if any_backend == "triton" else 150):
        x, arguments = random_case(seed)
        assert_same_derivatives(
            lambda x, arguments=arguments: ops.upfirdn2d(x, *arguments),
            lambda x, arguments=arguments: oracles.upfirdn2d(x, *arguments),
            [x],
        )


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("channels", [1, 21])
def test_images_large_enough_for_several_threads(cpu, layout, dtype, channels):
    x, f = strided(torch.randn(3, channels, 161, 83).to(dtype), layout), torch.randn(4, 3)
    for arguments in ([2, 2], [1, 1], [2, 1, 2, 1]), ([1, 1], [2, 2], [1, 1, 1, 1]):
        assert_close(ops.upfirdn2d(x, f, *arguments), oracles.upfirdn2d(x, f, *arguments))


def test_a_step_far_wider_than_the_image(any_backend):
    x, f = torch.randn(1, 2, 4, 5), torch.randn(2, 3)
    assert_close(ops.upfirdn2d(x, f, down=2**32), oracles.upfirdn2d(x, f)[..., :1, :1])


def test_worked_examples(any_backend):
    x = torch.tensor([[[[1.0, 2], [3, 4]]]])
    f = ops.setup_filter([1, 3, 3, 1], x.device)
    expected = [[9, 15, 21, 18], [18, 28, 36, 30], [30, 44, 52, 42], [27, 39, 45, 36]]
    assert (16 * ops.upsample2d(x, f))[0, 0].tolist() == expected
    assert ops.upfirdn2d(x, None, padding=(1, 0))[0, 0].tolist() == [[0, 1, 2, 0], [0, 3, 4, 0]]
    pixel, row = torch.ones(1, 1, 1, 1), torch.tensor([[1.0, 2, 3]])
    assert ops.upfirdn2d(pixel, row, padding=[2, 2, 0, 0]).flatten().tolist() == [1, 2, 3]
    assert ops.upfirdn2d(pixel, row, 1, 1, [2, 2, 0, 0], True).flatten().tolist() == [3, 2, 1]


def test_helpers_add_their_padding(any_backend):
    x, f = torch.randn(1, 2, 6, 12), torch.randn(3, 4)
    assert_close(ops.filter2d(x, f, 1), oracles.upfirdn2d(x, f, padding=(3, 2, 2, 2)))
    assert_close(
        ops.upsample2d(x, f, [3, 2]), oracles.upfirdn2d(x, f, (3, 2), padding=(3, 0, 2, 0), gain=6)
    )
    assert_close(
        ops.downsample2d(x, f, [3, 2]), oracles.upfirdn2d(x, f, down=(3, 2), padding=(1, 0, 1, 0))
    )


def test_setup_filter():
    assert ops.setup_filter(None).tolist() == [[1]]
    assert (ops.setup_filter([1, 3], gain=16, flip_filter=True)).tolist() == [[9, 3], [3, 1]]
    assert ops.setup_filter([1] * 8, gain=4).tolist() == [0.25] * 8
    assert ops.setup_filter([1, 2], normalize=False, separable=True).tolist() == [1, 2]


def test_gradcheck(fp64_backend):
    f = torch.randn(3, 4)
    assert_gradchecks(
        lambda x: ops.upfirdn2d(x, f, [2, 1], [3, 2], [2, 3, -1, 2]), torch.randn(1, 2, 5, 4)
    )
