"""Searching rules and settings for one model, and confirming the winner before trusting it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine
from keras_qlr.learning.evidence import plainly_ahead
from keras_qlr.learning.rule_search import RuleSearch, prune
from keras_qlr.policy.policies import Policy, RulePolicy
from keras_qlr.tasks.task import Task

__all__ = ["ModelSearch", "Outcomes"]

_GENERATIONS = 12
_CANDIDATES = 64  # At most, with the incumbent.
_FEWEST_CANDIDATES = 6
_TASKS_A_HEAT = 12  # At most, in a generation's first heat. Each later heat has twice as many.
_PRUNING_TASKS = 48
_FEWEST_PRUNING_TASKS = 8
_CONFIRMING_TASKS = 160
_FEWEST_CONFIRMING_TASKS = 3
_EVOLVING, _PRUNING = 0.7, 0.1  # Shares of the time; the rest is for confirming.
# Larger populations come cheaper by the run, if the time would allow this many pairs of runs.
_SIZES = {16: 130, 8: 45}


class Outcomes(NamedTuple):
    """Both have shape (tasks, policies), and are better when lower."""

    results: np.ndarray  # Test losses, or the turned metric.
    scores: np.ndarray  # Their logarithms.


class ModelSearch:
    """Runs `search` against an incumbent on `tasks`, each of which is used once.

    `winner` is the incumbent until `rules` has beaten it on tasks that played no part in choosing
    them, so a search that is interrupted or runs out of time leaves the incumbent.

    Args:
        largest: the most runs that a population may have.
    """

    def __init__(
        self,
        search: RuleSearch,
        incumbent: Policy,
        tasks: Iterator[Task],
        engine: Engine,
        largest: int,
        deadline: float,
    ) -> None:
        self.search, self.incumbent, self.winner = search, incumbent, incumbent
        self.rules: RulePolicy | None = None  # The best that was found, confirmed or not.
        self.confirmation: Outcomes | None = None  # Of the incumbent and `rules`.
        self.trials = 0
        self._tasks, self._engine, self.deadline = tasks, engine, deadline
        self._largest, self._size = largest, min(largest, 2)

    def run(self, rng: np.random.Generator, report: Callable[[dict[str, Any]], None]) -> None:
        """`report` gets each generation's line of history."""
        with suppress(TimeoutError):
            lap = self._choose_size()
            left = self._left()
            self._evolve(_EVOLVING * left, lap, rng, report)
            self._prune(_PRUNING * left, lap)
            assert self.rules is not None
            self._size = min(self._size, 2)
            self.confirm(self._outcomes([self.incumbent, self.rules], _CONFIRMING_TASKS))

    def confirm(self, outcomes: Outcomes) -> None:
        """Let `rules` win if paired scores put it ahead of the incumbent beyond their noise."""
        if self.rules is not None and len(outcomes.scores) >= _FEWEST_CONFIRMING_TASKS:
            ahead = plainly_ahead(outcomes.scores[:, 1], outcomes.scores[:, 0], confidence=0.8)
            self.winner = self.rules if ahead else self.incumbent
            self.confirmation = outcomes

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def _choose_size(self) -> float:
        """Returns the seconds that a population of that size takes on a task."""
        lap = self._time_a_population()
        affordable = (n for n, pairs in _SIZES.items() if pairs * lap < self._left())
        size = min(next(affordable, self._size), self._largest)
        if size == self._size:
            return lap
        self._size = size
        return self._time_a_population()

    def _time_a_population(self) -> float:
        for task in (replace(next(self._tasks), cut_off=1), next(self._tasks)):  # One compiles.
            began = time.monotonic()
            Episode(self._engine, task, self._size, self.deadline).results([self.incumbent])
        return time.monotonic() - began

    def _evolve(
        self,
        seconds: float,
        lap: float,
        rng: np.random.Generator,
        report: Callable[[dict[str, Any]], None],
    ) -> None:
        """A slow model gets fewer tasks, then fewer candidates, then fewer generations."""
        search, size, end = self.search, self._size, time.monotonic() + seconds
        for done in range(_GENERATIONS):
            left = (end - time.monotonic()) / lap  # In populations.
            if done and left * size < _FEWEST_CANDIDATES:
                break
            runs = left * size / (_GENERATIONS - done)
            count = size * math.ceil(np.clip(runs / 4, _FEWEST_CANDIDATES, _CANDIDATES) / size)
            elite = max(count // 8, 2)
            search.optimiser.elite_fraction = elite / (count - 1)
            asked = search.ask(count - 1, rng)
            outcomes = self._race([self.incumbent, *asked], runs, max(2 * elite, size))
            results, scores = (part.mean(axis=0) for part in outcomes)
            best = 1 + search.tell(scores[1:])
            self.rules = search.likeliest()
            gaps = scores[best] - scores[0]
            line = {"trials": self.trials, "best": float(gaps[0]), "threshold": float(gaps[-1])}
            report(line | {"elite": float(results[best].mean()), "default": float(results[0])})

    def _race(self, policies: Sequence[Policy], runs: float, finalists: int) -> Outcomes:
        """Spend about `runs` in heats, after each of which the worse half drops out.

        The first policy never does. Those that did have NaN for the tasks that they missed.
        """
        heats = max(
            min(int(math.log2(len(policies) / finalists)) + 1, int(runs / len(policies))), 1
        )
        running, table = np.arange(len(policies)), np.zeros((2, 0, len(policies)))
        for heat in range(heats):
            if heat:
                ranked = running[1:][np.argsort(table[1][:, running[1:]].mean(axis=0))]
                running = np.append(0, ranked[: len(running) // 2 - 1])
            tasks = int(np.clip(runs / heats / len(running), 1, _TASKS_A_HEAT * 2**heat))
            outcomes = self._outcomes([policies[i] for i in running.tolist()], tasks)
            rows = np.full((2, len(outcomes.scores), len(policies)), np.nan)
            rows[:, :, running] = outcomes
            table = np.hstack([table, rows])
        return Outcomes(*table)

    def _prune(self, seconds: float, lap: float) -> None:
        """On a few tasks, luck would choose what goes, so then nothing does."""
        assert self.rules is not None
        parts = len(self.rules.rules) + len(self.search.settings.names) + 1
        tasks = int(min(seconds / lap / (2 * math.ceil(parts / self._size)), _PRUNING_TASKS))
        if tasks >= min(_FEWEST_PRUNING_TASKS, _PRUNING_TASKS):
            self.rules = prune(
                self.rules,
                lambda policies: self._outcomes(policies, tasks).scores.mean(axis=0),
                self.search.start.settings,
            )

    def _outcomes(self, policies: Sequence[Policy], tasks: int) -> Outcomes:
        """On new tasks: as many as are wanted, or as there is time for."""
        rows: list[tuple[np.ndarray, np.ndarray]] = []
        try:
            while len(rows) < tasks:
                episode = Episode(self._engine, next(self._tasks), self._size, self.deadline)
                results = episode.results(policies)
                rows.append((results, episode.score_of(results)))
                self.trials += len(policies)
        except TimeoutError:
            if not rows:
                raise
        return Outcomes(*np.swapaxes(rows, 0, 1))
