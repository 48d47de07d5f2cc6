"""What the two ways of searching share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_qlr.callbacks import carry_over
from keras_qlr.callbacks.fit import Fit
from keras_qlr.callbacks.strategy import Results, Strategy
from keras_qlr.learning.pools import HAND_WRITTEN, random_pool
from keras_qlr.learning.rule_search import RuleSearch
from keras_qlr.policy.files import load_policy
from keras_qlr.policy.policies import Policy, Rule, RulePolicy

__all__ = ["SearchResults", "SearchStrategy"]


@dataclass(kw_only=True)
class SearchResults(Results):
    best_policy: Policy
    best_rules: RulePolicy | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


class SearchStrategy(Strategy):
    """A search for rules that beat the default policy, its `incumbent`."""

    results: SearchResults

    def __init__(
        self, fit: Fit, results: SearchResults, pool: str | Sequence[Rule], seed: int, verbose: int
    ) -> None:
        super().__init__(fit, results)
        self._pool, self._seed, self.verbose = pool, seed, verbose
        self.incumbent = load_policy("default")
        self.rng = np.random.default_rng(seed)

    def resume(self, policy: Policy) -> None:
        self.results.policy = self.results.best_policy = policy

    def new_search(self, elite_fraction: float) -> RuleSearch:
        """Drop the results of any earlier `fit`, and start near the shipped rules."""
        results = self.results
        results.policy = results.best_policy = self.incumbent
        results.best_rules, results.history = None, []
        carry_over.forget(self.fit.model)
        pool, start = self._pool, load_policy("rules")
        assert isinstance(start, RulePolicy)
        if isinstance(pool, str):
            pool = HAND_WRITTEN if pool == "hand-written" else random_pool(self.rng)
        if self._pool != "hand-written":
            start = RulePolicy([rule for rule in start.rules if rule in pool], start.settings)
        return RuleSearch(pool, start, elite_fraction, smoothing=0.35)

    def keep(self, winner: Any, details: dict[str, Any]) -> None:
        if winner is not self.incumbent:
            provenance = {"method": "ce", "tasks": "one model", "seed": self._seed, **details}
            winner = self.results.best_rules = replace(winner, provenance=provenance)
        self.results.best_policy = winner
