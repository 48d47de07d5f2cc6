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
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any, TypeVar

__all__ = ["in_order", "open_executor"]

Result = TypeVar("Result")
_JOBS_IN_FLIGHT = 64
_FEWEST_RESULTS = 4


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
        # A forked copy of a running backend can deadlock.
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(workers, context, initializer=_follow_parent)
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


def in_order(
    executor: Executor | None,
    function: Callable[[Any], Result],
    jobs: Iterable[Any],
    deadline: float = math.inf,
) -> Iterator[Result]:
    """Yield results in the order of their jobs. Past the deadline, stop once there are a few."""
    results = (
        map(function, jobs) if executor is None else _submitted(executor, function, iter(jobs))
    )
    for count, result in enumerate(results, 1):
        yield result
        if count >= _FEWEST_RESULTS and time.monotonic() > deadline:
            return


def _submitted(
    executor: Executor, function: Callable[[Any], Result], jobs: Iterator[Any]
) -> Iterator[Result]:
    """As `Executor.map`, but without holding every job's arguments in the queue at once."""
    pending = deque(
        executor.submit(function, job) for job in itertools.islice(jobs, _JOBS_IN_FLIGHT)
    )
    try:
        while pending:
            pending.extend(executor.submit(function, job) for job in itertools.islice(jobs, 1))
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
