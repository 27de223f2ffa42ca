"""Keeps a GPU busy: results are copied while the next are computed."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor


def to_arrays(groups: Iterable[list[Tensor]]) -> Iterator[list[np.ndarray]]:
    """On a GPU, nothing waits for a group of batches until the next group has been launched."""
    previous: list[_Download] = []
    for group in groups:
        if group[0].is_cpu:
            yield [batch.numpy() for batch in group]
            continue
        downloads = list(map(_Download, group))
        if previous:
            yield [download.result() for download in previous]
        previous = downloads
    if previous:
        yield [download.result() for download in previous]


class _Download:
    def __init__(self, batch: Tensor) -> None:
        stream = torch.cuda.Stream(batch.device)
        stream.wait_stream(torch.cuda.current_stream(batch.device))
        with torch.cuda.stream(stream):
            self.pinned = batch.to("cpu", non_blocking=True)
        batch.record_stream(stream)
        self.done = stream.record_event()

    def result(self) -> np.ndarray:
        self.done.synchronize()
        return self.pinned.numpy().copy()  # callers may keep it, and pinned memory is scarce
