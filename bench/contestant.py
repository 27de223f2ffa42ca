"""One contestant in the synthesis benchmark."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from baselines import BASELINES
from field import Entrant
from workload import DTYPES, Workload

from ganblot_fast import GanBlot
from ganblot_fast.model.graphs import CALLS_BEFORE_CAPTURE
from ganblot_fast.synthesis.dataset import Request
from ganblot_fast.synthesis.downloads import to_arrays
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.writer import write_dataset


class Contestant(Entrant):
    def __init__(self, name: str, workload: Workload) -> None:
        super().__init__(name, workload.device)
        self.workload = workload
        self.masks = [torch.from_numpy(mask) for mask in workload.layouts()]
        self.codes = workload.codes()
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = name in BASELINES  # as a skilled user would set it
        make: Any = BASELINES.get(name, Engine)
        self.engine = make(workload.model().to(workload.device), DTYPES[workload.dtype])
        self.model = GanBlot(self.engine, self.codes, "random weights")

    def tune(self) -> tuple[dict[str, int], float]:
        """Keep a baseline's fastest setting. Returns it, and the seconds spent compiling."""
        if isinstance(self.engine, Engine):
            for _ in range(CALLS_BEFORE_CAPTURE * (self.engine.device.type == "cuda")):
                self._render(1)
            return {}, 0.0
        timings, compiling = [], 0.0
        for setting in self.engine.settings(self.workload.styles):
            self.engine.setting = setting
            compiling += seconds(lambda: self._render(1))
            samples = [seconds(lambda: self._render(1))]
            while sum(samples) < 0.5:
                samples.append(seconds(lambda: self._render(1)))
            timings.append((min(samples), setting))
        self.engine.setting = min(timings, key=lambda timing: timing[0])[1]
        return self.engine.setting, compiling

    def outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The last mask in every style, as floats and as grey levels."""
        styles, keys = (
            self.engine.encode_styles(self.codes),
            self.workload.keys(len(self.masks) - 1),
        )
        exact, grey = (self.engine.render(self.masks[-1], styles, keys, q) for q in (False, True))
        return exact.cpu().numpy(), grey.cpu().numpy()

    def time_engine(self) -> float:
        return seconds(lambda: self._render(len(self.masks)))

    def load_clip(self) -> None:
        self.model.style_encoder([torch.zeros(1, 64, 256, device=self.engine.device)])

    def time_files(self, inputs: Path) -> float:
        request = Request(inputs / "masks", inputs / "styles")
        with TemporaryDirectory() as out:
            return seconds(lambda: write_dataset(self.model, request, Path(out)))

    def _render(self, masks: int) -> None:
        styles = self.engine.encode_styles(self.codes)
        keys = self.workload.keys
        for _ in to_arrays(
            [self.engine.render(self.masks[n], styles, keys(n))] for n in range(masks)
        ):
            pass


def seconds(run: Callable[[], object]) -> float:
    begin = time.perf_counter()
    run()
    return time.perf_counter() - begin
