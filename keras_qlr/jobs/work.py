"""The units of work sent to workers. Each result depends on its arguments alone."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import keras
import numpy as np

from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine, population_size, working_engine
from keras_qlr.learning.experience import Explorer
from keras_qlr.learning.runs import Runs
from keras_qlr.observation.clock import Clock
from keras_qlr.policy.policies import Policy
from keras_qlr.tasks.task import Split, TaskSource

__all__ = ["Unit", "explore", "score", "score_with_baselines"]

_SMALL_POPULATION = 8  # Enough to score a leaderboard's policies.
_TUNING_GRID = np.geomspace(1e-3, 1e4, 15)  # Half decades around the model's rate.
_MOST_ENGINES = 64
_ENGINES: dict[keras.Model, tuple[Engine, int]] = {}
_LOCK = threading.Lock()  # A worker's threads share its models.


class Unit(NamedTuple):
    """Names one task."""

    source: TaskSource
    split: Split
    seed: int
    number: int


def explore(unit: Unit, policy: Policy) -> Runs:
    with _episode(unit, large=True) as episode:
        task = episode.task
        epochs = min(20 + 3 * task.patience.epochs, task.epochs) if task.patience else task.epochs
        decisions = _count_decisions(Clock(task.epochs, task.epoch_steps), epochs)
        return episode.control(Explorer(policy, decisions, np.random.default_rng([task.seed, 1])))


def score(unit: Unit, policies: Sequence[Policy]) -> np.ndarray:
    with _episode(unit, large=len(policies) > 2 * _SMALL_POPULATION) as episode:
        return episode.scores(policies)


def score_with_baselines(unit: Unit, policies: Sequence[Policy]) -> np.ndarray:
    """Log loss ratios to the tuned reference: of each policy, then of a constant rate."""
    with _episode(unit) as episode:
        constant, reference = episode.baselines(_TUNING_GRID)
        return np.append(episode.scores(policies), constant) - reference


@contextmanager
def _episode(unit: Unit, large: bool = False) -> Iterator[Episode]:
    with _LOCK:
        task = unit.source.task(unit.split, unit.seed, unit.number)
        if task.model not in _ENGINES:
            if len(_ENGINES) >= _MOST_ENGINES:
                _ENGINES.pop(next(iter(_ENGINES)))[0].restore_model()
            size = max(population_size(task.model, task.batch_size, unit.source.population), 2)
            _ENGINES[task.model] = working_engine(task.model, task.train, task.batch_size, size)
        engine, size = _ENGINES[task.model]
        yield Episode(engine, task, size if large else min(size, _SMALL_POPULATION))


def _count_decisions(clock: Clock, epochs: int) -> int:
    count = 1
    while clock.epoch < epochs:
        span = clock.span()
        count += clock.advance(span, clock.offset + span == clock.length)
    return count
