"""Each op's forward pass under pytest-benchmark, to compare commits: pytest bench/bench_ops.py"""

from typing import Any

import pytest
import torch
from op_cases import CASES

from ganblot_fast import backend
from ganblot_fast.ops.gpu_table import LAYOUTS


@pytest.mark.parametrize("contestant", ["ours", "eager"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("side", [8, 32, 128])
@pytest.mark.parametrize("op", CASES)
@pytest.mark.benchmark(max_time=0.2, min_rounds=3)
def test_forward(benchmark: Any, op: str, side: int, layout: str, contestant: str) -> None:
    torch.manual_seed(0)
    case = CASES[op](side, layout)
    with backend("reference"):
        expected = case.ours(*case.inputs)
    benchmark.group = f"{op} {side}² {layout}"
    with backend("cpu"):
        result = benchmark(getattr(case, contestant), *case.inputs)
    assert (result - expected).norm() <= 2e-5 * expected.norm()
