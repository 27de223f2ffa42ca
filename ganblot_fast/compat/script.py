"""Runs someone's script on these ops, and accelerates each network when it is first called."""

import runpy
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ganblot_fast.compat.fusion import accelerate
from ganblot_fast.compat.imports import install
from ganblot_fast.compat.swap import blind_hooks, is_replaced
from ganblot_fast.compat.workers import repeat_in_workers


def run_script(script: Path, arguments: Sequence[str], ops: str, frozen: bool) -> None:
    """Like `python SCRIPT ARGUMENTS`."""
    install(ops)
    accelerate_on_first_call(frozen)
    sys.argv[:] = str(script), *arguments
    sys.path.insert(0, str(script.resolve().parent))
    runpy.run_path(str(script.absolute()), run_name="__main__")


def accelerate_on_first_call(frozen: bool) -> None:
    seen = WeakIdKeyDictionary()
    lock = threading.RLock()
    busy = False  # a trial calls modules too

    def before_forward(module: nn.Module, _: Any) -> None:
        nonlocal busy
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or module in seen:
            return
        with lock:
            if busy or hasattr(module, "_is_replica"):
                return
            busy = True
            try:
                if not any(map(is_replaced, module.modules())):
                    accelerate(module, frozen)
                    seen.update(dict.fromkeys(module.modules()))
                seen[module] = None
            finally:
                busy = False

    blind_hooks.add(register_module_forward_pre_hook(before_forward).id)
    repeat_in_workers(accelerate_on_first_call, frozen)
