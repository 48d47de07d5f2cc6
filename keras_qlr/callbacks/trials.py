"""A rule search whose trials are stretches of one `fit`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_qlr.callbacks.fit import Fit
from keras_qlr.learning.rule_search import RuleSearch
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.policy.policies import Policy, RulePolicy
from keras_qlr.reports.decisions import Decision

__all__ = ["Trials"]

_FEWEST_TRIALS = 4
_GENERATION = 5


class Trials:
    """Chooses each trial's policy, and keeps the best trial's weights and logs.

    The incumbent takes the first trial, and the last one takes any epochs left over.
    """

    def __init__(
        self,
        fit: Fit,
        epochs: range,
        trial_epochs: int,
        search: RuleSearch,
        incumbent: Policy,
        rng: np.random.Generator,
    ) -> None:
        self._search, self._rng = search, rng
        self._starts = [*epochs[::trial_epochs][: len(epochs) // trial_epochs], epochs.stop]
        self._initial, self.best = fit.snapshot(), fit.snapshot(momentum=False)
        self.number, self.running = 0, True
        self.policy = self.best_policy = incumbent
        self.best_score = math.inf
        self.best_logs: Mapping[str, float] = {}
        self.best_decisions: list[Decision] = []
        self._asked: list[RulePolicy] = []
        self._scores: list[float] = []
        self.history: list[dict[str, Any]] = []  # Its scores are better when lower.

    @staticmethod
    def length(epochs: int, trial_epochs: int | None) -> int:
        """The epochs of one trial. Raises if too few trials would fit."""
        length = trial_epochs or int(np.clip(epochs // 8, 3, 30))
        if epochs < _FEWEST_TRIALS * length:
            raise ValueError(
                f"Without data, CEPolicySearch spends the epochs on at least {_FEWEST_TRIALS} "
                f"trials of {length} epochs, so it needs epochs={_FEWEST_TRIALS * length} or more, "
                f"got {epochs}. Raise epochs, pass it x and y, or use QLearningRateScheduler()."
            )
        return length

    @property
    def epochs(self) -> range:
        """The current trial's epochs of the `fit`."""
        return range(*self._starts[self.number : self.number + 2])

    def finish(
        self,
        score: float,
        logs: Mapping[str, float],
        decisions: list[Decision],
        weights: Snapshot | None,
    ) -> None:
        """Record the current trial, which ends on `weights` or the model's. Lower is better."""
        self.running = False
        if self.number == 0:
            self._yardstick = score
        else:
            self._scores.append(score if math.isfinite(score) else math.inf)
        if score < self.best_score:
            self.best_score, self.best_policy, self.best_logs = score, self.policy, dict(logs)
            self.best_decisions = decisions
            if weights:
                self.best.load(weights.values)
            else:
                self.best.save()
        if self._asked and len(self._scores) == len(self._asked):
            self._end_generation(np.array(self._scores))

    def _end_generation(self, scores: np.ndarray) -> None:
        elite, default = scores[self._search.tell(scores)], self._yardstick
        best, threshold = ((elite[[0, -1]] - default) / (abs(default) or 1)).tolist()
        line = {"trials": self.number, "best": best, "threshold": threshold}
        line |= {"elite": float(elite.mean()), "default": default}
        self.history.append(line | self._search.distribution())
        self._asked, self._scores = [], []

    def begin_next(self) -> None:
        """Put the model back at its initial weights and optimizer state, under a new policy."""
        self.number, self.running = self.number + 1, True
        if not self._asked:
            left = len(self._starts) - 1 - self.number
            self._asked = self._search.ask(min(_GENERATION, left), self._rng)
        self.policy = self._asked[len(self._scores)]
        self._initial.restore()
