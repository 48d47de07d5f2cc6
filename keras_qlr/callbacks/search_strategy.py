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
from keras_qlr.learning.settings_search import own_spreads
from keras_qlr.observation.profile import Profile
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

    def forget_results(self) -> None:
        """Those of any earlier `fit`."""
        results = self.results
        results.policy = results.best_policy = self.incumbent
        results.best_rules, results.history = None, []
        carry_over.forget(self.fit.model)

    def new_search(self, profile: Profile) -> RuleSearch:
        """One that starts near the shipped rules."""
        pool, start = self._pool, load_policy("rules")
        assert isinstance(start, RulePolicy)
        if isinstance(pool, str):
            pool = HAND_WRITTEN if pool == "hand-written" else random_pool(self.rng)
        if self._pool != "hand-written":
            start = RulePolicy([rule for rule in start.rules if rule in pool], start.settings)
        spreads = own_spreads(profile, stops_early=self.fit.patience is not None)
        return RuleSearch(pool, start, 0.4, smoothing=0.35, spreads=spreads, settling=2)

    def keep(self, rules: RulePolicy | None, won: bool, details: dict[str, Any]) -> None:
        """Note the best rules so far, and whether they beat the incumbent."""
        provenance = {"method": "ce", "tasks": "one model", "seed": self._seed, **details}
        rules = self.results.best_rules = rules and replace(rules, provenance=provenance)
        self.results.best_policy = rules if rules and won else self.incumbent
