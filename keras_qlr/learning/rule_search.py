"""Rule lists as samples of the cross-entropy method."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_qlr.learning.cross_entropy import CrossEntropy
from keras_qlr.policy.policies import Rule, RulePolicy
from keras_qlr.policy.settings import scale_opening

__all__ = ["Generation", "RuleSearch", "prune"]

_SLOTS = 10
_OPENING_FACTORS = np.array([0.1, 0.3, 0.6, 1, 1.7, 3, 10])
_OPENING_ODDS = np.array([1, 2, 2, 4, 2, 2, 1])


class Generation(NamedTuple):
    """A line of a search's history. Scores are log loss ratios to a yardstick; lower is better."""

    trials: int
    best: float
    threshold: float  # The worst score in the elite.
    slot_probabilities: list[float]


class RuleSearch:
    """Ten slots in priority order, each empty or holding a rule of `pool`, and an opening speed.

    The first distribution leans toward `start`: its rules sit in the last slots, so that new
    ones can take priority over them.
    """

    def __init__(
        self,
        pool: Sequence[Rule],
        start: RulePolicy,
        elite_fraction: float = 0.1,
        smoothing: float = 0.6,
    ) -> None:
        self.pool = [*pool, *(rule for rule in start.rules if rule not in pool)]
        self._settings = start.settings
        filled = np.full(_SLOTS, 0.3 if start.rules else 0.5)
        odds = np.full((_SLOTS, len(self.pool)), 1 / len(self.pool))
        for slot, rule in enumerate(start.rules[:_SLOTS], max(_SLOTS - len(start.rules), 0)):
            filled[slot] = 0.8
            odds[slot, self.pool.index(rule)] += 4
        self.optimiser = CrossEntropy(
            filled, [*odds, _OPENING_ODDS], elite_fraction, smoothing, decay=0.98, patience=8
        )
        self.history: list[Generation] = []

    def ask(self, candidates: int, rng: np.random.Generator) -> list[RulePolicy]:
        self._sample = self.optimiser.ask(candidates, rng)
        return [self._policy(*row) for row in zip(*self._sample, strict=True)]

    def tell(self, scores: np.ndarray) -> np.ndarray:
        """Learn from the scores of the last `ask`. Returns the elite's indices, best first."""
        used = np.column_stack([self._sample.bits, np.ones(len(scores), bool)])
        elite = self.optimiser.tell(self._sample, scores, used)
        trials = len(scores) + (self.history[-1].trials if self.history else 0)
        best, threshold = float(np.fmin.reduce(scores)), self.optimiser.thresholds[-1]
        self.history.append(Generation(trials, best, threshold, self.optimiser.bits.tolist()))
        return elite

    def likeliest(self) -> RulePolicy:
        """The mode of the distribution, which owes nothing to one lucky run."""
        choices = np.array([q.argmax() for q in self.optimiser.choices])
        return self._policy(self.optimiser.bits > 0.5, choices)

    def _policy(self, bits: np.ndarray, choices: np.ndarray) -> RulePolicy:
        rules = [self.pool[i] for i in dict.fromkeys(choices[:-1][bits])]
        return RulePolicy(rules, scale_opening(self._settings, _OPENING_FACTORS[choices[-1]]))


def prune(
    policy: RulePolicy, score: Callable[[list[RulePolicy]], np.ndarray], tolerance: float = 0.002
) -> RulePolicy:
    """Drop the rules that never fire or do not help. `score` rates policies on the same runs."""

    def without(dropped: Sequence[int] | np.ndarray) -> RulePolicy:
        return RulePolicy(
            [r for i, r in enumerate(policy.rules) if i not in dropped], policy.settings
        )

    count = len(policy.rules)
    if not count:
        return policy
    # Two rules may stand in for each other, so the least useful go one by one, cumulatively.
    order = np.argsort(score([without([i]) for i in range(count)]), kind="stable")
    shorter = [without(order[:dropped]) for dropped in range(count + 1)]
    scores = score(shorter)
    return shorter[np.flatnonzero(scores <= scores.min() + tolerance)[-1]]
