"""The modules of NVlabs' `torch_utils.ops`."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ganblot_fast import ops
from ganblot_fast.compat import conv2d_gradfix
from ganblot_fast.ops.bias_act import _FUNCTIONS, Activation
from ganblot_fast.ops.checks import check_choice, factors, sides
from ganblot_fast.ops.conv2d_resample import conv2d_resample
from ganblot_fast.ops.dispatch import backend
from ganblot_fast.ops.filtered_lrelu import filtered_lrelu
from ganblot_fast.ops.grid_sample import grid_sample
from ganblot_fast.ops.upfirdn2d import filter_size


def _with_impl(*functions: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
    """The functions by name, each with a last argument `impl`."""

    def adapt(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        parameters = list(inspect.signature(op).parameters.values())
        count = len(parameters)

        @wraps(op)
        def adapter(*args: Any, impl: str = "cuda", **kwargs: Any) -> Tensor:
            if len(args) == count + 1:
                args, impl = args[:-1], args[-1]
            check_choice("impl", impl, ("cuda", "ref"))
            if impl == "cuda":
                return op(*args, **kwargs)
            with backend("reference"):
                return op(*args, **kwargs)

        impl = inspect.Parameter("impl", inspect.Parameter.POSITIONAL_OR_KEYWORD, default="cuda")
        vars(adapter)["__signature__"] = inspect.Signature([*parameters, impl])
        return adapter

    return {op.__name__: adapt(op) for op in functions}


def _describe(act: str) -> SimpleNamespace:
    default = Activation.parse(act, None, None, None)
    return SimpleNamespace(
        func=partial(ops.bias_act, act=act, gain=1),
        def_alpha=default.alpha if act == "lrelu" else 0,
        def_gain=default.gain,
    )


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a, b)


_PARSERS = {"_parse_padding": sides, "_get_filter_size": lambda f: filter_size("f", f)[::-1]}

MODULES: dict[str, dict[str, Any]] = {
    "bias_act": {
        **_with_impl(ops.bias_act),
        "activation_funcs": {act: _describe(act) for act in _FUNCTIONS},
    },
    "upfirdn2d": {
        **_with_impl(ops.upfirdn2d, ops.filter2d, ops.upsample2d, ops.downsample2d),
        **_PARSERS,
        "_parse_scaling": partial(factors, "scaling"),
        "setup_filter": ops.setup_filter,
    },
    "filtered_lrelu": {**_with_impl(filtered_lrelu), **_PARSERS},
    "conv2d_resample": {"conv2d_resample": conv2d_resample},
    "conv2d_gradfix": {**conv2d_gradfix.NAMES, "enabled": False},
    "grid_sample_gradfix": {"grid_sample": grid_sample, "enabled": False},
    "fma": {"fma": fma},
}
