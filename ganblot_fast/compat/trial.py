"""Runs a miniature of a layer through its own forward and the fused one, and compares."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ganblot_fast import ops
from ganblot_fast.compat.layers import NOISE_MODES, STYLE_MAPS, Forward, convolution_of, members
from ganblot_fast.compat.swap import plain_twin
from ganblot_fast.ops.dispatch import backend

_TOLERANCE = 2e-4
_MAX_RESOLUTION = 8
# Large inputs show a clamp, and small styles the epsilon.
_CASES = [  # batch, size, magnitude of the input, magnitude of the styles
    (2, (6, 10), 1, 1),
    (1, (4, 4), 1e4, 1),
    (3, (8, 8), 1, 1e-4),
]


def disagreement(layer: nn.Module, fused: Forward) -> str | None:
    """How `fused` differs from the layer's own forward in values or gradients, if it does."""
    arguments = list(inspect.signature(layer.forward).parameters)[2:]
    known = list(inspect.signature(fused).parameters)[4:]
    if extra := [name for name in arguments if name not in known or name == "epilogue"]:
        return f"its forward takes {extra[0]}"
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        torch.device("cpu"),
        backend("reference"),
    ):
        torch.default_generator.manual_seed(0)
        try:
            agrees = _agrees(layer, fused, arguments)
        except Exception as error:  # other people's code can fail in any way
            return f"a trial on the CPU raised {type(error).__name__}: {error}".splitlines()[0]
    return None if agrees else "it computes something else"


def _agrees(layer: nn.Module, fused: Forward, arguments: list[str]) -> bool:
    # Shrinking keeps the order of the two widths, on which a residual connection may depend.
    widths = convolution_of(layer).weight.shape[-4:-2]
    outputs, inputs = (min(width, 5 + (width > min(widths))) for width in widths)
    small: Any = _miniature(layer, inputs, outputs)
    for index in range(6 if "fused_modconv" in arguments else 3):
        batch, size, magnitude, style_magnitude = _CASES[(index + index // 3) % 3]
        if hasattr(small, "resolution"):
            size = (small.resolution // getattr(small, "up", 1),) * 2
        x = (torch.randn(batch, inputs, *size) * magnitude).requires_grad_()
        styles = (torch.randn(batch, inputs) * style_magnitude).requires_grad_()
        choices: dict[str, Any] = {
            "noise_mode": NOISE_MODES[index % 3],
            "fused_modconv": index < 3,
            "gain": 0.7 if index % 2 else 1,
            "noise": None,
        }
        if "noise" in arguments and index > 0:
            choices["noise"] = torch.randn(1, 1, *small.forward(x, styles).shape[2:])
        options = {name: choices[name] for name in arguments}
        leaves = [x, styles, *small.parameters()]
        own = _outcome(partial(small.forward, x, styles, **options), leaves)
        ours = _outcome(partial(fused, ops.modulated_conv2d, small, x, styles, **options), leaves)
        if len(own) != len(ours) or not all(map(_close, own, ours)):
            return False
    return True


def _miniature(module: nn.Module, inputs: int, outputs: int) -> nn.Module:
    """The same code and settings on the CPU, with few channels, random values and no hooks."""
    small = plain_twin(module)
    state = vars(small)
    state.update(vars(nn.Module()))
    for name in state:
        if name.startswith(("in_channel", "out_channel")):
            state[name] = inputs if name.startswith("in") else outputs
    if "resolution" in state:
        state["resolution"] = min(state["resolution"], _MAX_RESOLUTION)
    for name in members(module):
        value = getattr(module, name)
        if isinstance(value, nn.Module):
            value = nn.Identity() if name in STYLE_MAPS else _miniature(value, inputs, outputs)
        elif name in ("kernel", "resample_filter") and isinstance(value, Tensor):
            value = torch.rand(value.shape) if value.is_meta else value.float().cpu().clone()
        elif isinstance(value, Tensor):
            shape = list(value.shape)
            if name == "noise_const":
                shape = [state["resolution"]] * 2
            elif name == "bias":
                shape = [min(size, outputs) for size in shape]
            elif name == "weight" and any(hasattr(module, style) for style in STYLE_MAPS):
                shape[-4:-2] = outputs, inputs
            value = nn.Parameter(torch.randn(shape))
        elif name in state:
            continue
        setattr(small, name, value)
    return small


def _outcome(forward: Callable[[], Any], leaves: list[Tensor]) -> list[Tensor]:
    """The result, its gradients, and the next random number."""
    with torch.random.fork_rng(devices=[]):
        y = forward()
        if not isinstance(y, Tensor):
            return []
        gradients = torch.autograd.grad(y, leaves, torch.randn(y.shape), materialize_grads=True)
        return [y.detach(), *gradients, torch.rand(())]


def _close(own: Tensor, ours: Tensor) -> bool:
    return own.shape == ours.shape and bool((own - ours).norm() <= _TOLERANCE * own.norm())
