"""Splits a CPU's threads into two teams, so that one computes while the other runs Python."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Task = TypeVar("Task")
Result = TypeVar("Result")

TEAMS = 2


def in_teams(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """As `map`. `tasks` is drawn on in the calling thread, which keeps all of its threads."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(TEAMS, initializer=_take, initargs=(max(1, threads // TEAMS),))
    results: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            results.append(pool.submit(work, task))
            if len(results) == 2 * TEAMS:
                yield results.popleft().result()
        while results:
            yield results.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # The latest count is also what new threads start with.


def _take(threads: int) -> None:
    torch.get_num_threads()  # A thread's first use of torch would overwrite its count.
    torch.set_num_threads(threads)
