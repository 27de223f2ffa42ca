"""Reads a forward's bytecode for what a trial run cannot show: switches and side effects."""

import dis
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ganblot_fast.compat.layers import ATTRIBUTES, members

# The three projects' own helpers, which are not read further.
_HELPERS = {
    *("bias_act", "fused_leaky_relu", "conv2d_resample", "fma", "upfirdn2d", "upsample2d"),
    *("assert_shape", "suppress_tracer_warnings", "record_function", "__name__", "append"),
}
_BUILTINS = {"AssertionError", "ValueError", "int", "float", "len", "range", "zip", "iter", "next"}
_NUMBERS = {*range(-4, 5), 0.5, 2**0.5, 1e-8, float("inf")}
_OPTIONAL_PARTS = {"const", "conv0", "skip", "torgb", "upsample"}  # named, but not always there
_LAYOUT = ("view", "stride", "storage", "data_ptr", "numpy", "_like", "dropout", "normal_", "hook")


def doubt_about_arithmetic(module: nn.Module) -> str | None:
    """What in a layer's code may make it differ from a trial run on a miniature."""
    own = set(dir(module)) - set(dir(nn.Module))

    def admits(word: Any) -> bool:
        if not isinstance(word, str):
            return word in _NUMBERS
        is_switch = word in own or word.startswith("is_") or word == "requires_grad"
        return word in ATTRIBUTES or (_is_common(word) and not is_switch)

    return _first_doubt(module, admits)


def ignores_layout(modules: list[nn.Module]) -> bool:
    """Whether these modules only pass tensors on, in ways that strides cannot affect."""
    data = {name for module in modules for inner in module.modules() for name in members(inner)}
    data |= {*_OPTIONAL_PARTS, "getattr"}

    def admits(word: Any) -> bool:
        if not isinstance(word, str):
            return True
        return word in data or (_is_common(word) and not any(part in word for part in _LAYOUT))

    return not any(_first_doubt(module, admits) for module in modules)


def _is_common(word: str) -> bool:
    spaces = Tensor, torch, nn.functional
    return word in _HELPERS or word in _BUILTINS or any(word in _names(s) for s in spaces)


@cache
def _names(space: Any) -> frozenset[str]:
    return frozenset(dir(space))


def _first_doubt(module: nn.Module, admits: Callable[[Any], bool]) -> str | None:
    forward = getattr(module.forward, "__func__", None)
    if "forward" in vars(module) or not isinstance(forward, FunctionType):
        return "its forward was replaced"
    if forward is nn.Module.forward:  # only holds other modules
        return None
    words = _words(forward, forward.__code__, {forward})
    return next((f"its code uses {word}" for word in words if not admits(word)), None)


def _words(function: FunctionType, code: CodeType, seen: set[Any]) -> Iterator[Any]:
    """The names and numbers in `code` and in the functions that it calls by name."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname in ("STORE_ATTR", "STORE_GLOBAL"):
            yield f"an assignment to {name}"
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_NAME"):
            yield name
        elif step.opname == "LOAD_GLOBAL" and name not in function.__globals__:
            yield name if name in (*_BUILTINS, "getattr") else f"{name}()"
        elif step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and name in cells):
            is_global = step.opname == "LOAD_GLOBAL"
            value = function.__globals__[name] if is_global else cells[name].cell_contents
            if name in _HELPERS or isinstance(value, BuiltinFunctionType):
                yield name
            elif not isinstance(value, FunctionType | ModuleType):
                yield f"the variable {name}"
            elif isinstance(value, FunctionType) and value not in seen:
                seen.add(value)
                yield from _words(value, value.__code__, seen)
    for constant in _flatten(code.co_consts):
        if isinstance(constant, CodeType):
            yield from _words(function, constant, seen)
        elif isinstance(constant, int | float):
            yield constant


def _flatten(constants: Iterable[Any]) -> Iterator[Any]:
    for constant in constants:
        yield from _flatten(constant) if isinstance(constant, tuple | frozenset) else [constant]
