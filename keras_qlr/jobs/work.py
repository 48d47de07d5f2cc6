"""The units of work sent to workers. Each result depends on its arguments alone."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_qlr.engine.backends import forget_compiled
from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine, population_size, working_engine
from keras_qlr.learning.experience import Explorer
from keras_qlr.learning.runs import Runs, regrets
from keras_qlr.learning.settings_search import SettingsSearch, Variations
from keras_qlr.observation.clock import Clock
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.policies import Policy
from keras_qlr.tasks.task import Split, TaskSource

__all__ = ["MOST_ENGINES", "Unit", "each", "practise", "score", "score_with_baselines"]

_SMALL_POPULATION = 8  # Enough to score a leaderboard's policies.
_TUNING_GRID = np.geomspace(1e-3, 1e4, 15)  # Half decades around the model's rate.
_BASELINE_EPOCHS = 100  # Those that a baseline may always take.
MOST_ENGINES = 16  # Each takes about 50 MiB, and 500 of a process's 65,000 memory maps.
_ENGINES: dict[keras.Model, tuple[Engine, int]] = {}
_LOCK = threading.Lock()  # A worker's threads share its models.


class Unit(NamedTuple):
    """Names one task."""

    source: TaskSource
    split: Split
    seed: int
    number: int


def each(
    source: TaskSource,
    numbers: range,
    *,
    round_number: int,
    split: Split,
    seed: int,
    function: Callable[[Unit], Any],
) -> dict[int, Any]:
    """The result for each of a round's tasks, by its number."""
    source = source.for_round(round_number)
    return {number: function(Unit(source, split, seed, number)) for number in numbers}


def practise(
    unit: Unit, policy: Policy, search: SettingsSearch | None, varied: int
) -> Runs | Variations:
    """Explore actions or, on `varied` of every four passes over the models, vary the settings."""
    varies = unit.number // unit.source.cycle % 4 >= 4 - varied
    return _vary(unit, policy, search) if search and varies else _explore(unit, policy)


def _explore(unit: Unit, policy: Policy) -> Runs:
    with _episode(unit, large=True) as episode:
        task = episode.task
        epochs = min(20 + 3 * task.patience.epochs, task.epochs) if task.patience else task.epochs
        decisions = _count_decisions(Clock(task.epochs, task.epoch_steps), epochs)
        return episode.control(Explorer(policy, decisions, np.random.default_rng([task.seed, 1])))


def _vary(unit: Unit, policy: Policy, search: SettingsSearch) -> Variations:
    with _episode(unit, large=True) as episode:
        deviations = search.ask(episode.size, np.random.default_rng([episode.task.seed, 2]))
        chooser = Chooser([policy], [search.settings(deviation) for deviation in deviations])
        return Variations(deviations, regrets(episode.control(chooser, record=False).score))


def score(unit: Unit, policies: Sequence[Policy]) -> np.ndarray:
    with _episode(unit, large=len(policies) > 2 * _SMALL_POPULATION) as episode:
        return episode.scores(policies)


def score_with_baselines(unit: Unit, policies: Sequence[Policy]) -> np.ndarray:
    """Log loss ratios to the tuned reference: of each policy, then of a constant rate."""
    with _episode(unit) as episode:
        scores = episode.scores(policies)
        # Under early stopping, the lowest rates would creep on for all the planned epochs.
        enough = max(2 * episode.controller.clock.epoch, _BASELINE_EPOCHS)
        episode.task = replace(episode.task, cut_off=min(episode.task.cut_off, enough))
        constant, reference = episode.baselines(_TUNING_GRID)
        return np.append(scores, constant) - reference


@contextmanager
def _episode(unit: Unit, large: bool = False) -> Iterator[Episode]:
    with _LOCK:
        task = unit.source.task(unit.split, unit.seed, unit.number)
        if task.model not in _ENGINES:
            if len(_ENGINES) >= MOST_ENGINES:
                while _ENGINES:
                    _ENGINES.popitem()[1][0].restore_model()
                forget_compiled()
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
