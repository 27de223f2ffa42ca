"""Repeats set-up calls in spawned processes, before they import the main script."""

from collections.abc import Callable
from multiprocessing import spawn
from typing import Any


class _Call:
    """Runs when it is unpickled."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self.call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def repeat_in_workers(function: Callable[..., object], *args: object) -> None:
    describe_parent = spawn.get_preparation_data

    def with_call(name: str) -> dict[str, Any]:
        # This is the first thing that a worker unpickles, so it has no search path yet.
        data = describe_parent(name)
        paths = _Call(exec, f"import sys; sys.path[:] = {list(map(str, data['sys_path']))}", {})
        data.setdefault(__name__, [paths]).append(_Call(function, *args))
        return data

    spawn.get_preparation_data = with_call
