"""gpu_check's `ops`: the public ops under `auto`, beside their baselines and targets."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
from gpu_tiles import LARGE, TINY
from gpu_worker import Worker
from torch import Tensor

from ganblot_fast import backend, ops
from ganblot_fast.cli.doctor import doctor
from ganblot_fast.ops.gpu_table import LAYOUTS
from ganblot_fast.ops.samples import Samples
from ganblot_fast.ops.self_check import TOLERANCE, relative_error

COPY_SHARE, HISTOGRAM_SPEED_UP = 0.85, 100
_BINS = 256

Op = Callable[..., Tensor]


def measure(worker: Worker) -> None:
    torch.backends.cudnn.allow_tf32 = False  # so that fp32 is held to fp32's tolerance
    batch, channels, side, _ = shape = TINY if worker.dry_run else LARGE
    coarse = batch, channels, side // 2, side // 2
    f = ops.setup_filter([1, 3, 3, 1], worker.device)
    for dtype, layout in product((torch.float16, torch.float32), LAYOUTS):
        draw = Samples(worker.device, dtype, LAYOUTS[layout])
        memory_bound: dict[str, tuple[Op, Any, Tensor]] = {
            "bias_act": (partial(ops.bias_act, act="lrelu"), shape, draw.randn(channels)),
            "filter2d": (ops.filter2d, shape, f),
            "upsample2d": (ops.upsample2d, coarse, f),
            "downsample2d": (ops.downsample2d, shape, f),
        }
        for name, (op, size, operand) in memory_bound.items():
            with worker.attempt(label := f"{name} {str(dtype).removeprefix('torch.')} {layout}"):
                _beside_a_copy(worker, label, op, draw.images(size), operand)

    draw = Samples(worker.device, torch.float32, torch.contiguous_format)
    x, target = (draw.images((max(batch // 2, 1), 1, side, side)) / scale for scale in (2, 4))
    with worker.attempt(label := "histogram_loss, forward and back"):
        ours = partial(_with_gradients, partial(ops.histogram_loss, value_range=(-1, 1)))
        dense = partial(_with_gradients, dense_histogram_loss)
        times, error = _contest(worker, ours, (x, target + 0.3), dense=dense)
        ratio = times["dense"] / times["ours"]
        goal = {"of": "speed-up", "least": HISTOGRAM_SPEED_UP, "reached": ratio}
        worker.send_case(label, times, error, targets=[goal])

    draw = Samples(worker.device, torch.float16, torch.channels_last)
    for up, backward in product((1, 2), (False, True)):
        label = f"modulated_conv2d float16 nhwc up {up}{', forward and back' * backward}"
        with worker.attempt(label):
            wide = 2 * channels * up
            x = draw.images((batch, wide, side // 2 // up, side // 2 // up))
            operands = x, draw.randn(2 * channels, wide, 3, 3), draw.randn(batch, wide), f
            layer = partial(_layer, up, draw.randn(2 * channels))
            op = partial(_with_gradients, layer, wanted=3) if backward else layer
            worker.send_case(label, *_contest(worker, op, operands))
    doctor()  # the log then says which backends these were


def dense_histogram_loss(x: Tensor, target: Tensor) -> Tensor:
    """Kornia's way, every pixel against every bin, made to give the same loss over (-1, 1)."""
    step = 2 / _BINS
    centres = torch.linspace(-1 + step / 2, 1 - step / 2, _BINS, device=x.device)

    def histogram(images: Tensor) -> Tensor:
        values = images.flatten(2).clamp(-1 + step / 2, 1 - step / 2)
        return (1 - (values[..., None] - centres).abs() / step).relu().mean(2)

    return (histogram(x) - histogram(target)).cumsum(-1).abs().mean()


def _layer(up: int, bias: Tensor, x: Tensor, weight: Tensor, styles: Tensor, f: Tensor) -> Tensor:
    return ops.modulated_conv2d(x, weight, styles, None, up, 1, 1, f, bias=bias, act="lrelu")


def _with_gradients(op: Op, *operands: Tensor, wanted: int = 1) -> Tensor:
    leaves = [operand.detach().requires_grad_() for operand in operands[:wanted]]
    y = op(*leaves, *operands[wanted:])
    torch.autograd.grad(y, leaves, y.detach())
    return y.detach()


def _beside_a_copy(worker: Worker, name: str, op: Op, x: Tensor, operand: Tensor) -> None:
    source = x.new_empty((x.numel() + op(x, operand).numel()) // 2).normal_()
    copy = partial(torch.empty_like(source).copy_, source)  # it moves as many bytes as the op
    times, error = _contest(worker, op, (x, operand), copy)
    share = times["copy"] / times["ours"]
    goal = {"of": "a copy's bandwidth", "least": COPY_SHARE, "reached": share}
    worker.send_case(name, times, error, targets=[goal])


def _contest(
    worker: Worker,
    op: Op,
    operands: tuple[Tensor, ...],
    copy: Callable[[], Tensor] | None = None,
    **rivals: Op,
) -> tuple[dict[str, float], float]:
    """Everyone's time and our error. Nothing is timed unless all give the right result."""
    reference = backend("reference")(op)
    exact = reference(*(operand.double() for operand in operands))
    contestants = {"ours": op, "reference": reference, **rivals}
    calls = {name: partial(function, *operands) for name, function in contestants.items()}
    errors = {name: relative_error(call(), exact) for name, call in calls.items()}
    for name, error in errors.items():
        if not error <= TOLERANCE[operands[0].dtype]:
            raise ArithmeticError(f"the error of {name!r} is {error:.1e}")
    return worker.median_ms({**calls, **({"copy": copy} if copy else {})}), errors["ours"]
