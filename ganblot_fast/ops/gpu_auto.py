"""`auto` on a GPU: each primitive goes to the best backend that has passed its check."""

import threading
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partialmethod
from typing import Any

import torch
from torch import Tensor

from ganblot_fast.ops import gpu_backends, gpu_table, self_check
from ganblot_fast.ops.gpu_table import Case
from ganblot_fast.ops.primitives import Backend, Window
from ganblot_fast.ops.samples import Samples


class Chooser:
    """The backend of one device. `load` gives a named backend, or why there is none."""

    def __init__(
        self,
        device: torch.device,
        measured: dict[Case, list[str]],
        load: Callable[[str], Backend | str] = gpu_backends.load,
    ) -> None:
        self.device, self.measured, self._load = device, measured, load
        self._passed: set[tuple[Any, ...]] = set()
        self._faults: dict[tuple[str, str], str] = {}  # by backend and primitive
        self._reported: set[str] = set()
        self._lock = threading.RLock()

    def explain(self, case: Case) -> tuple[str, str]:
        """The backend that takes this case, and why. Runs the checks that are still due."""
        reasons = ["by the measured table" if case in self.measured else "by default"]
        for name in self._order(case):
            kernels = self._trusted(name, case)
            if not isinstance(kernels, str):
                break
            reasons.append(f"not {name}, because {kernels}")
        return name, "; ".join(reasons)

    def _run(self, primitive: str, *arguments: Any) -> Tensor:
        case = Case.of(primitive, arguments)
        raised: dict[str, str] = {}
        for name in self._order(case):
            kernels = self._trusted(name, case)
            if isinstance(kernels, str):
                continue
            if primitive == "convolve" and not kernels.can_convolve(*arguments[:4]):
                continue
            try:
                result = getattr(kernels, primitive)(*arguments)
                break
            except Exception as error:  # Triton compiles again for each new kind of shape
                if name == "reference" or isinstance(error, torch.OutOfMemoryError):
                    raise
                raised[name] = self_check.describe(error)
        # Only now is it clear that the kernels were at fault, and not the arguments.
        for name, fault in raised.items():
            self._replace(name, primitive, fault)
        return result

    bias_act = partialmethod(_run, "bias_act")
    bias_act_gradient = partialmethod(_run, "bias_act_gradient")
    upfirdn2d = partialmethod(_run, "upfirdn2d")
    convolve = partialmethod(_run, "convolve")
    cell_moments = partialmethod(_run, "cell_moments")
    cell_polynomial = partialmethod(_run, "cell_polynomial")
    keyed_noise = partialmethod(_run, "keyed_noise")

    def refusal(self, x: Tensor) -> str | None:
        return None

    def can_convolve(self, x: Tensor, weight: Tensor, window: Window, blur: Tensor | None) -> bool:
        return True

    def _order(self, case: Case) -> Iterable[str]:
        """The reference is always among them, and always trusted."""
        ranked = [name for name in self.measured.get(case, ()) if name in gpu_backends.NAMES]
        return dict.fromkeys([*ranked, *gpu_backends.default_order(case.primitive)])

    def _trusted(self, name: str, case: Case) -> Backend | str:
        """The backend if it may take the case, or why it may not."""
        kernels, check = self._load(name), (name, *case[:3])
        if isinstance(kernels, str) or name == "reference":
            return kernels
        if check not in self._passed and (name, case.primitive) not in self._faults:
            if reason := kernels.refusal(torch.empty(0, dtype=case.dtype, device=self.device)):
                return reason
            if _is_capturing(self.device):  # a check reads results back, which a capture forbids
                self._report("capturing the slower PyTorch ops: run once before the capture")
                return "it cannot be checked during a capture"
            self._check(name, kernels, case)
        return self._faults.get((name, case.primitive), kernels)

    def _check(self, name: str, kernels: Backend, case: Case) -> None:
        with self._lock:
            samples = Samples(self.device, case.dtype, case.layout)
            if fault := self_check.find_fault(kernels, case.primitive, samples):
                self._replace(name, case.primitive, fault)
            else:
                self._passed.add((name, *case[:3]))

    def _replace(self, name: str, primitive: str, fault: str) -> None:
        with self._lock:
            # A missing compiler gives every kernel the same fault.
            is_news = (name, primitive) not in self._faults and fault not in self._faults.values()
            self._faults.setdefault((name, primitive), fault)
        if is_news:
            self._report(f"not using the {name} {primitive} on {self.device}, because {fault}")

    def _report(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            warnings.warn(f"{message}; see `ganblot doctor`", stacklevel=2)


@cache
def chooser(device: torch.device) -> Chooser:
    return Chooser(device, gpu_table.load(torch.cuda.get_device_name(device)))


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()
