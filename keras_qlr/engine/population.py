"""A population of copies of one Keras model, each with its own rate and its own snapshot."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_qlr.engine.backends import COMPILING, State, backend_for
from keras_qlr.model.kernels import probe_of
from keras_qlr.model.optimizers import momentum_variables, rate_variables, state_variables
from keras_qlr.model.profile import profile_of
from keras_qlr.model.variables import read_values, to_numpy, write_values
from keras_qlr.tasks.task import Rows, count_rows, take_rows

__all__ = ["Engine", "Population", "population_size", "working_engine"]

_MEMORY_BUDGET = 2**30
_CHUNK_BYTES = 2**22


def population_size(model: keras.Model, batch_size: int, wanted: int) -> int:
    """As many members, up to `wanted`, as fit in 1 GiB with their snapshots and activations."""
    weights = sum(math.prod(v.shape) for v in model.weights)
    activations = sum(
        math.prod(size or 1 for size in output.shape[1:])
        for layer in model.layers
        for output in keras.tree.flatten(getattr(layer, "output", []))
    )
    # Weights and two slots, as state and snapshot, old and new; then gradients.
    member_bytes = 4 * (14 * weights + 6 * batch_size * activations)
    return int(np.clip(_MEMORY_BUDGET // max(member_bytes, 1), 1, wanted))


class Engine:
    """The compiled steps of a built model, for any population size. Running may overwrite the
    model's variables; `initial` keeps the values that they had."""

    def __init__(self, model: keras.Model, compiled: bool = True) -> None:
        rates = rate_variables(model)
        self.variables = state_variables(model)
        self.initial, self.compiled = read_values(self.variables), compiled
        self.trainable = len(model.trainable_variables)
        self.probe = probe_of(model)
        self.profile = profile_of(model, self.probe)
        places = [i for i, v in enumerate(self.variables) if any(v is rate for rate in rates)]
        self.start_rate = max(float(self.initial[i]) for i in places)
        self._ratios = {i: float(self.initial[i]) / (self.start_rate or 1) for i in places}
        momenta = {*map(id, momentum_variables(model))}
        self._is_momentum = [id(variable) in momenta for variable in self.variables]
        self._backend = backend_for(model, compiled)
        self.train = self._backend.compile(self._train)
        self.evaluation = cache(self._evaluation)

    def _train(
        self, state: State, saved: State, save: Any, undo: Any, rates: Any, batches: Any, count: Any
    ) -> tuple[State, State, Any, Any]:
        saved = [_select(save, new, old) for new, old in zip(state, saved, strict=True)]
        state = [
            _select(undo, ops.zeros_like(old) if is_momentum else old, new)
            for new, old, is_momentum in zip(state, saved, self._is_momentum, strict=True)
        ]
        for i, ratio in self._ratios.items():
            state[i] = ops.cast(rates * ratio, self.variables[i].dtype)
        state, loss = self._backend.loop(state, batches, count, training=True)
        parts = [state[i][:, *where] for i, where in self.probe.slices.items()]
        sample = ops.concatenate([ops.reshape(part, (part.shape[0], -1)) for part in parts], axis=1)
        return state, saved, loss, sample

    def _evaluation(self, metric: str | None) -> Callable[..., Any]:
        """Gives each member's loss or metric, from the state, the batches and their count."""
        measure = partial(self._backend.measure, name=metric) if metric else self._evaluate
        return self._backend.compile(measure)

    def _evaluate(self, state: State, batches: Any, count: Any) -> Any:
        return self._backend.loop(state, batches, count, training=False)[1]

    def restore_model(self) -> None:
        write_values(self.variables, self.initial)

    def redrawn(self, rng: np.random.Generator) -> list[np.ndarray]:
        """New initial values: each kernel shuffled along its axes, which keeps its distribution."""
        values = list(self.initial)
        for i, kernel in enumerate(self.initial[: self.trainable]):
            if kernel.ndim > 1 and kernel.any():
                shuffled = kernel[np.ix_(*map(rng.permutation, kernel.shape))]
                for j in (i, *range(self.trainable, len(values))):  # Some slots start as copies.
                    if np.array_equal(self.initial[j], kernel):
                        values[j] = shuffled
        return values


def working_engine(
    model: keras.Model, rows: Rows, batch_size: int, size: int
) -> tuple[Engine, int]:
    """A compiled engine and its population size or, with a warning, plain runs two at a time."""
    engine, reason = Engine(model), f"the {keras.backend.backend()} backend has no engine"
    if keras.backend.backend() in COMPILING:
        try:
            batch = np.resize(np.arange(count_rows(rows)), (1, batch_size))
            Population(engine, engine.initial, size).train(rows, batch, np.zeros(size))
            return engine, size
        except Exception as error:  # XLA fails in many ways; plain runs raise the real faults.
            reason = f"the model does not compile ({type(error).__name__})"
    warnings.warn(f"keras_qlr: using slower plain runs: {reason}.", RuntimeWarning, stacklevel=2)
    engine.restore_model()
    return Engine(model, compiled=False), 2


def _select(mask: Any, chosen: Any, other: Any) -> Any:
    return ops.where(ops.reshape(mask, (-1, *[1] * (len(other.shape) - 1))), chosen, other)


class Population:
    """`size` members that start from the same values, which are also their first snapshots."""

    def __init__(self, engine: Engine, values: list[np.ndarray], size: int) -> None:
        self.engine, self.size = engine, size
        self.state = [ops.convert_to_tensor(np.stack([value] * size)) for value in values]
        self._saved = self._first = self.state
        self._save = self._undo = np.zeros(size, bool)
        parts = [values[i][where].ravel() for i, where in engine.probe.slices.items()]
        self.sample = np.tile(np.concatenate(parts), (size, 1))

    def order(self, save: np.ndarray, undo: np.ndarray) -> None:
        """Have members saved to, or undone to, their snapshots before they next train."""
        self._save, self._undo = save, undo

    def settled(self) -> State:
        """The state that the members have once the undos that were ordered are carried out."""
        undo = self._undo & ~self._save
        if not undo.any():
            return self.state
        return [_select(undo, *pair) for pair in zip(self._saved, self.state, strict=True)]

    def start_over(self, where: np.ndarray) -> None:
        """Give members their first snapshots back."""
        if where.any():
            pairs = zip(self._first, self._saved, strict=True)
            self._saved = [_select(where, *pair) for pair in pairs]

    def train(
        self,
        rows: Rows,
        index: np.ndarray,
        rates: np.ndarray,
        on_snapshot: np.ndarray | None = None,
    ) -> np.ndarray:
        """Train on the batches along `index`'s last axis, and return each member's mean loss.

        Members that are `on_snapshot` train from their snapshots, and keep nothing of it.
        """
        if on_snapshot is not None and on_snapshot.any():
            before, self._undo = self.state, self._undo | on_snapshot
            losses = self.train(rows, index, rates)
            self.state = [
                _select(on_snapshot, *pair) for pair in zip(before, self.state, strict=True)
            ]
            return losses
        index = index.reshape(-1, index.shape[-1])
        total = np.zeros(self.size)
        for batches, count in _chunks(rows, index, 32):
            orders = (self._save, self._undo, rates.astype("float32"))
            self.state, self._saved, loss, sample = self.engine.train(
                self.state, self._saved, *orders, batches, count
            )
            self._save = self._undo = np.zeros(self.size, bool)
            total += to_numpy(loss) * (count / len(index))
        self.sample = to_numpy(sample)
        return total

    def evaluator(self, rows: Rows, batch_size: int, metric: str | None = None) -> Evaluator:
        return Evaluator(self, rows, batch_size, metric)


class Evaluator:
    """The members' losses, or their values of a metric, on fixed rows.

    A short last batch is filled up from the first rows. A metric is the mean over chunks of rows,
    which are long, as one such as AUC needs many rows at once.
    """

    def __init__(
        self, population: Population, rows: Rows, batch_size: int, metric: str | None
    ) -> None:
        self._population, self._evaluate = population, population.engine.evaluation(metric)
        size = count_rows(rows)
        index = np.resize(np.arange(size), (math.ceil(size / batch_size), batch_size))
        self._steps = len(index)
        self._chunks = [
            (keras.tree.map_structure(_to_tensor, batches), count)
            for batches, count in _chunks(rows, index, 32 if metric else 8)
        ]

    def __call__(self, state: State | None = None) -> np.ndarray:
        total = np.zeros(self._population.size)
        for batches, count in self._chunks:
            values = self._evaluate(state or self._population.state, batches, count)
            total += to_numpy(values) * count
        return total / self._steps


def _to_tensor(part: np.ndarray | None) -> Any:
    return None if part is None else ops.convert_to_tensor(part)


def _chunks(rows: Rows, index: np.ndarray, most: int) -> Any:
    """Yield batches padded to one shape, so that nothing compiles twice, with their true count."""
    row_bytes = sum(part[:1].nbytes for part in keras.tree.flatten(rows) if part is not None)
    steps = int(np.clip(_CHUNK_BYTES // (row_bytes * index.shape[1]), 1, most))
    for start in range(0, len(index), steps):
        chunk = index[start : start + steps]
        yield (
            take_rows(rows, np.resize(chunk, (steps, index.shape[1]))),
            np.array(len(chunk), "int32"),
        )
