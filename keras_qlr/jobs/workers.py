"""Running jobs in this process, in local processes or on a Dask cluster."""

import itertools
import math
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any

__all__ = ["LocalWorkers", "in_order", "open_executor"]

_JOBS_IN_FLIGHT = 64
_FEWEST_RESULTS = 4
_MOST_LOSSES = 3  # While waiting for one result.


class LocalWorkers(Executor):
    """A pool of processes that can be replaced. Losing one process breaks the whole pool."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        # A forked copy of a running backend can deadlock.
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self._count, context, initializer=_follow_parent)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        try:
            return self._pool.submit(function, *arguments, **options)
        except BrokenExecutor:
            self._pool = self._new_pool()
            return self._pool.submit(function, *arguments, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(wait, cancel_futures=cancel_futures)


@contextmanager
def open_executor(workers: int = 1, scheduler: str | None = None) -> Iterator[Executor | None]:
    """An executor for a Dask scheduler's address or for `workers` processes; None for just one."""
    if scheduler:
        try:
            from distributed import Client
        except ImportError:
            raise ValueError("a cluster needs Dask: install keras_qlr's `cluster` extra") from None
        with Client(scheduler, timeout=10) as client:
            yield client.get_executor(pure=False)
    elif workers > 1:
        pool = LocalWorkers(workers)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        yield None


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent process, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        wait([parent.sentinel])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_order[Result](
    executor: Executor | None,
    function: Callable[..., Result],
    jobs: Iterable[tuple[Any, ...]],
    deadline: float = math.inf,
) -> Iterator[Result]:
    """Yield the results for each job's arguments. Past the deadline, stop once there are a few."""
    results = (
        itertools.starmap(function, jobs)
        if executor is None
        else _submitted(executor, function, iter(jobs))
    )
    for count, result in enumerate(results, 1):
        yield result
        if count >= _FEWEST_RESULTS and time.monotonic() > deadline:
            return


def _submitted[Result](
    executor: Executor, function: Callable[..., Result], jobs: Iterator[tuple[Any, ...]]
) -> Iterator[Result]:
    """As `Executor.map`, but with few jobs in the queue, and repeating those of a lost worker."""
    pending: deque[tuple[tuple[Any, ...], Future]] = deque()

    def submit(more: Iterable[tuple[Any, ...]]) -> None:
        pending.extend((job, executor.submit(function, *job)) for job in more)

    losses = 0
    try:
        submit(itertools.islice(jobs, _JOBS_IN_FLIGHT))
        while pending:
            if not isinstance(pending[0][1].exception(), BrokenExecutor):
                submit(itertools.islice(jobs, 1))
                losses = 0
                yield pending.popleft()[1].result()
            elif (losses := losses + 1) < _MOST_LOSSES:
                submit([pending.popleft()[0] for _ in range(len(pending))])
            else:
                raise ChildProcessError(
                    f"a worker was lost {losses} times on the same job; if memory is short, use "
                    "fewer workers or fewer rows"
                )
    finally:
        for _, future in pending:
            future.cancel()
