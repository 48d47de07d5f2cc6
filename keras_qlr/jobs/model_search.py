"""Searching rules for one model, and confirming the winner before trusting it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy.stats import t as student

from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine
from keras_qlr.learning.rule_search import Generation, RuleSearch, prune
from keras_qlr.policy.policies import Policy, RulePolicy
from keras_qlr.tasks.task import Task

__all__ = ["ModelSearch"]

_GENERATIONS = 12
_CANDIDATES = 32  # Runs are noisy, so a few candidates on many tasks beat the reverse.
_TASKS_A_GENERATION = 48
_FINAL_TASKS = 48
_CONFIRMING_TASKS = 160
_FEWEST_ELITE = 4
_WORTH_COMPILING = 4  # Seconds left, for a population of just the two that are compared.
_SEARCH_SHARE = 0.65  # Of the time; the rest is for choosing, pruning and confirming.


class ModelSearch:
    """Runs `search` against an incumbent on `tasks`, each of which is used once.

    `winner` is the incumbent until a rule list has beaten it on tasks that played no part in
    choosing that list. It is valid at any time, so an interrupted search keeps it.
    """

    def __init__(
        self,
        search: RuleSearch,
        incumbent: Policy,
        tasks: Iterator[Task],
        engine: Engine,
        size: int,
        deadline: float,
    ) -> None:
        self.search, self.incumbent, self.winner = search, incumbent, incumbent
        self.rules: RulePolicy | None = None  # The best rule list, confirmed or not.
        self.ratio: float | None = None  # Its loss ratio to the incumbent, on fresh tasks.
        self.trials = 0
        self._tasks, self._engine, self._size, self._deadline = tasks, engine, size, deadline

    def run(self, rng: np.random.Generator, report: Callable[[Generation], None]) -> None:
        with suppress(TimeoutError):
            finalists = self._evolve(rng, report)
            scores = self._scores(finalists, _FINAL_TASKS, share=0.25)
            self.rules = finalists[scores.mean(axis=0).argmin()]
            self.rules = prune(
                self.rules, lambda p: self._scores(p, _FINAL_TASKS, 0.2).mean(axis=0)
            )
            if self._deadline - time.monotonic() > _WORTH_COMPILING:
                self._size = min(self._size, 2)
            self.confirm(self._scores([self.incumbent, self.rules], _CONFIRMING_TASKS, share=1))

    def _evolve(
        self, rng: np.random.Generator, report: Callable[[Generation], None]
    ) -> list[RulePolicy]:
        search = self.search
        self._scores([self.incumbent], 1)  # Compiles, and shows that the time allows a run at all.
        began = time.monotonic()
        self._scores([self.incumbent], 1)
        seconds = (self._deadline - time.monotonic()) * _SEARCH_SHARE
        # A slow model gets fewer tasks, then fewer candidates, then fewer generations.
        runs = self._size * seconds / (time.monotonic() - began) / _GENERATIONS
        tasks = int(np.clip(runs / _CANDIDATES, 1, _TASKS_A_GENERATION))
        candidates = math.ceil(min(max(runs, 16), _CANDIDATES) / self._size) * self._size
        optimiser = search.optimiser
        optimiser.elite_fraction = max(optimiser.elite_fraction, _FEWEST_ELITE / candidates)
        end, lap = time.monotonic() + seconds, 0.0
        finalists: list[RulePolicy] = []
        while len(search.history) < _GENERATIONS and not optimiser.stalled:
            began = time.monotonic()
            if finalists and began + lap > end:
                break
            self.rules = search.likeliest()
            asked = search.ask(candidates - 2, rng)
            scores = self._scores([self.incumbent, self.rules, *asked], tasks)
            self.confirm(scores[:, :2])
            elite = search.tell((scores[:, 2:] - scores[:, :1]).mean(axis=0))
            finalists = [*(asked[i] for i in elite[:3]), *finalists]
            report(search.history[-1]._replace(trials=self.trials))
            lap = time.monotonic() - began
        return [search.likeliest(), *finalists][: max(self._size, 4)]

    def _scores(self, policies: Sequence[Policy], tasks: int, share: float = 1) -> np.ndarray:
        """Log losses on new tasks, shape (tasks, policies), within `share` of the time left."""
        end = time.monotonic() + share * (self._deadline - time.monotonic())
        scores: list[np.ndarray] = []
        try:
            while len(scores) < tasks and not (scores and time.monotonic() > end):
                episode = Episode(self._engine, next(self._tasks), self._size, self._deadline)
                scores.append(episode.scores(policies))
                self.trials += len(policies)
        except TimeoutError:
            if not scores:
                raise
        return np.array(scores)

    def confirm(self, scores: np.ndarray) -> None:
        """Let `rules` win if paired scores put it ahead of the incumbent beyond their noise."""
        assert self.rules is not None
        gaps = scores[:, 1] - scores[:, 0]
        self.ratio = float(np.exp(gaps.mean()))
        if len(gaps) >= 3:
            noise = student.ppf(0.8, len(gaps) - 1) * gaps.std(ddof=1) / math.sqrt(len(gaps))
            self.winner = self.rules if gaps.mean() < -max(noise, 0.001) else self.incumbent
