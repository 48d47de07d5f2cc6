"""The data given to a search, as arrays and as an endless series of tasks."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_qlr.model.variables import to_numpy
from keras_qlr.tasks.task import Rows, Task, count_rows, take_rows

__all__ = ["as_rows", "resplit_tasks", "with_class_weights"]

MAX_BYTES = 2**31
_MAX_BATCHES = 100_000
_AMPLE_ROWS = 2000  # With this many validation rows, halves of them are enough to judge by.


def as_rows(data: Any, name: str) -> tuple[Rows, int | None]:
    """Arrays from an (x, y[, weights]) tuple or a finite dataset, and a dataset's batch size."""
    batch_size = None
    if not isinstance(data, tuple | list):
        batches = _read_batches(data, name)
        batch_size = count_rows(batches[0])
        data = keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
    parts = [_arrays(part) for part in data if part is not None]
    lengths = {len(part) for part in keras.tree.flatten(parts)}
    if len(lengths) != 1:
        raise ValueError(f"The arrays of {name} need equally many rows, got {sorted(lengths)}.")
    if not all(
        np.isfinite(part).all() for part in keras.tree.flatten(parts) if part.dtype.kind == "f"
    ):
        raise ValueError(f"There are NaN or infinite values in {name}. Remove or impute them.")
    return tuple(parts), batch_size


def _arrays(nest: Any) -> Any:
    def convert(part: Any) -> np.ndarray:
        array = to_numpy(part) if keras.ops.is_tensor(part) else np.asarray(part)
        array = array[:, None] if hasattr(part, "to_frame") else array  # As `fit` reads a Series.
        return array.astype(keras.config.floatx(), copy=False) if array.dtype.kind == "f" else array

    plain_list = isinstance(nest, list) and not hasattr(nest[0], "shape")
    return convert(nest) if plain_list else keras.tree.map_structure(convert, nest)


def _read_batches(dataset: Any, name: str) -> list[Rows]:
    if isinstance(dataset, keras.utils.PyDataset):
        source = (dataset[i] for i in range(len(dataset)))
    elif hasattr(dataset, "as_numpy_iterator") and int(dataset.cardinality()) != -1:
        source = dataset.as_numpy_iterator()
    else:
        raise ValueError(
            f"{name} must be arrays, a PyDataset or a finite tf.data.Dataset, as a search reads "
            "it many times. Pass a sample as arrays, or use CEPolicySearch() with no data."
        )
    batches, size = [], 0
    for batch in source:
        batches.append(tuple(batch) if isinstance(batch, tuple) else (batch,))
        size += sum(np.asarray(part).nbytes for part in keras.tree.flatten(batch))
        if size > MAX_BYTES or len(batches) > _MAX_BATCHES:
            raise ValueError(
                f"{name} has over {MAX_BYTES // 2**30} GiB or {_MAX_BATCHES:,} batches, the most "
                "that a search holds in memory. Pass a part of it, with `take`."
            )
    if not batches:
        raise ValueError(f"{name} is empty.")
    return batches


def with_class_weights(rows: Rows, class_weight: Mapping[int, float]) -> Rows:
    """The rows with the weights that `fit` gives them. Classes that are not named weigh 1."""
    y = rows[1]
    if len(rows) > 2 or not isinstance(y, np.ndarray):
        raise ValueError(
            "`class_weight` needs one array of labels and no sample weights. Give the search and "
            "`fit` the same `sample_weight` instead."
        )
    classes = y if y.ndim == 1 else y[..., 0] if y.shape[-1] == 1 else y.argmax(axis=-1)
    weights = np.vectorize(lambda label: class_weight.get(label, 1), ["float32"])(classes.round())
    return (*rows, weights)


def resplit_tasks(
    model: keras.Model,
    train: Rows,
    validation: Rows | None,
    batch_size: int,
    epochs: int,
    rng: np.random.Generator,
) -> Iterator[Task]:
    """Tasks like the user's own `fit`, each scored on rows that its runs neither train nor stop on.

    A small validation set would soon be learned by heart, so small data is pooled and split anew
    for each task.
    """
    validated = count_rows(validation) if validation else 0
    # Weights on one side only make it another kind of row, which must not judge the runs.
    alike = validation is None or len(validation) == len(train)
    pooled = alike and validated < _AMPLE_ROWS
    if pooled and validation:
        train = keras.tree.map_structure(lambda *parts: np.concatenate(parts), train, validation)
    while True:
        if pooled or not alike:
            order = rng.permutation(count_rows(train))
            tested = min(math.ceil(len(order) * 0.15), _AMPLE_ROWS)
            seen = tested + max(round(validated * (1 - tested / len(order))), 1) * pooled
            test, val, rows = (take_rows(train, part) for part in np.split(order, [tested, seen]))
            if validation and not pooled:
                val = take_rows(validation, rng.permutation(validated)[:_AMPLE_ROWS])
        else:
            assert validation
            halves = np.array_split(rng.permutation(validated)[: 2 * _AMPLE_ROWS], 2)
            rows, (test, val) = train, (take_rows(validation, half) for half in halves)
        seed = int(rng.integers(2**31))
        yield Task(
            model, rows, val, test, batch_size, epochs, 1, None, seed, validates=validated > 0
        )
