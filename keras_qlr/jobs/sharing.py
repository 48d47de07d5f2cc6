"""Sending a large value to each worker once, rather than inside every job."""

import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from keras_qlr.jobs.workers import LocalWorkers

__all__ = ["shared"]


@contextmanager
def shared(executor: Executor | None, value: Any) -> Iterator[Any]:
    """A small stand-in which, as a job's argument, arrives as `value`.

    An executor that is neither Dask's nor one of local processes gets the value itself.
    """
    if isinstance(executor, LocalWorkers | ProcessPoolExecutor):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "value")
            with path.open("wb") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            yield _OnDisk(path)
    elif executor and type(executor).__module__.startswith("distributed"):
        # Unlike scattered data, a task's result is made again if its workers are lost.
        from distributed import default_client

        yield default_client().submit(pickle.loads, pickle.dumps(value), pure=False)
    else:
        yield value


class _OnDisk(NamedTuple):
    path: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.path,)


@lru_cache(1)
def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)  # The job's own file, in a folder that only its user can write.
