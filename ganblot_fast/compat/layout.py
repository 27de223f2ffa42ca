"""Keeps features channels-last between fused layers, inside modules that cannot tell."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ganblot_fast.compat.layers import Conv
from ganblot_fast.compat.swap import Replacement


class _Scope(threading.local):
    private = False


_scope = _Scope()


class _Features(Tensor):
    """Stays channels-last through the `.to(memory_format=...)` that starts NVlabs' blocks."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Tensor:
        return _plain(self).to(*args, **kwargs)


class PrivateLayout(Replacement):
    """Runs the module's own forward, and makes its results contiguous."""

    def __call__(self, module: nn.Module, own: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        _scope.private = True
        try:
            result = own(module, *args, **kwargs)
        finally:
            _scope.private = False
        return tree_map_only(Tensor, _public, result)

    def applies(self, module: nn.Module) -> bool:
        return not _is_traced() and not _scope.private and super().applies(module)


def in_best_layout(conv: Conv, x: Tensor, weight: Tensor, styles: Tensor, **options: Any) -> Tensor:
    if _is_traced() or not _scope.private or not x.is_cpu:
        return conv(x, weight, styles, **options)
    y = conv(_plain(x).contiguous(memory_format=torch.channels_last), weight, styles, **options)
    # The layers that do not demodulate make the image, which is summed in the user's layout.
    return y.as_subclass(_Features) if options.get("demodulate", True) else y.contiguous()


def _plain(x: Tensor) -> Tensor:
    """The kernels take no subclass of Tensor."""
    return x.as_subclass(Tensor) if isinstance(x, _Features) else x


def _public(x: Tensor) -> Tensor:
    return _plain(x).contiguous() if x.ndim == 4 else x


def _is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()
