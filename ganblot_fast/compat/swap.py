"""Gives a module another forward by moving it to a subclass that pickles as the original."""

import copy
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

from ganblot_fast.compat.layers import parts

_STATE = "_ganblot_forward"
_ORIGINAL = "_ganblot_original"
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

blind_hooks: set[int] = set()  # global hooks of ours, which look at no tensor


class Replacement:
    """A forward that stands in for a module's own while the code that was checked is in place."""

    def __init__(self, module: nn.Module) -> None:
        self.code = _code(module)

    def __call__(self, module: nn.Module, own: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def applies(self, module: nn.Module) -> bool:
        """False while a hook waits for a result inside the module, or a part has been changed."""
        inner = list(parts(module))
        watched = any(getattr(part, hooks) for part in inner for hooks in _HOOKS)
        everywhere = (key for hooks in _HOOKS for key in getattr(torch_module, f"_global{hooks}"))
        if watched or (inner and any(key not in blind_hooks for key in everywhere)):
            return False
        return not any("forward" in vars(part) for part in inner) and _code(module) == self.code


def replace_forward(module: nn.Module, replacement: Replacement) -> None:
    if not hasattr(module, _ORIGINAL):
        original: Any = type(module)
        module.__class__ = _subclass(original)
    vars(module)[_STATE] = replacement


def restore(module: nn.Module) -> None:
    vars(module).pop(_STATE, None)
    if original := vars(type(module)).get(_ORIGINAL):
        module.__class__ = original


def is_replaced(module: nn.Module) -> bool:
    return _STATE in vars(module)


def plain_twin(module: nn.Module) -> nn.Module:
    """A module of the original class that shares this one's attributes."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module))
    restore(twin)
    return twin


def _code(module: nn.Module) -> list[Any]:
    return [getattr(type(m), _ORIGINAL, type(m)).forward for m in (module, *parts(module))]


@cache
def _subclass(original: type[nn.Module]) -> type[nn.Module]:
    @wraps(original.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        replacement = getattr(self, _STATE)
        if replacement is None or not replacement.applies(self):
            return original.forward(self, *args, **kwargs)
        return replacement(self, original.forward, args, kwargs)

    def reduce(self: nn.Module, protocol: int) -> Any:
        # Later protocols insist that the class in the pickle is the object's.
        return original.__reduce_ex__(plain_twin(self), 1)

    def deepcopy(self: nn.Module, memo: dict[int, Any]) -> nn.Module:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    names = {
        "forward": forward,
        "__reduce_ex__": reduce,
        "__deepcopy__": getattr(original, "__deepcopy__", deepcopy),
        "__module__": original.__module__,
        _ORIGINAL: original,
        _STATE: None,
    }
    return type(original.__name__, (original,), names)
