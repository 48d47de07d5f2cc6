"""The callback that searches schedule rules for the user's own model."""

from collections.abc import Sequence
from typing import Any

from keras_qlr.callbacks.fit import Fit
from keras_qlr.callbacks.scheduler import QLearningRateScheduler
from keras_qlr.callbacks.search_in_fit import SearchInFit
from keras_qlr.callbacks.search_on_copies import SearchData, SearchOnCopies
from keras_qlr.callbacks.search_strategy import SearchResults
from keras_qlr.callbacks.strategy import Strategy
from keras_qlr.policy.policies import Policy, Rule, RulePolicy

__all__ = ["CEPolicySearch"]


class CEPolicySearch(QLearningRateScheduler):
    """Finds settings and a few schedule rules for this model, with the cross-entropy method.

    With data, it searches on copies of the model when training begins, and the `fit` then follows
    the winner. The default policy wins unless a rule list beats it on fresh seeds and splits.

    Without data, the `fit`'s own epochs are the trials. Each starts from the initial weights, and
    the model ends with those of the best trial. That seldom beats one run of the default policy.

    Args:
        x, y, validation_data, sample_weight: what `fit` is given: arrays, nests of arrays, or a
            finite batched dataset as `x`.
        batch_size: by default that of the dataset, or the one that gives `fit`'s steps an epoch.
        pool: the rules to draw from: "hand-written", "random", or a list of `Rule`.
        max_seconds: bounds a search with data.
        trial_epochs: without data, the length of a trial; by default an eighth of the run.
        seed: makes the search repeatable, as long as `max_seconds` does not cut it short.
        monitor, mode, min_lr, max_lr, restore_best_weights, pretrained: as for
            `QLearningRateScheduler`. Policies are compared by `monitor`.
        verbose: 1 shows the search's progress, and 2 each change of rate too.

    Attributes:
        best_policy: the winner so far, which Ctrl-C leaves in place.
        best_rules: the best rule list, even if the default policy beat it.
        history: a dict for each generation, with `trials`, the `monitor`'s value for the `elite`
            and for the `default` policy, the mean `settings` and the `rule_probabilities`.
    """

    _results: SearchResults

    def __init__(
        self,
        x: Any = None,
        y: Any = None,
        validation_data: Any = None,
        *,
        sample_weight: Any = None,
        batch_size: int | None = None,
        pool: str | Sequence[Rule] = "hand-written",
        max_seconds: float = 60.0,
        trial_epochs: int | None = None,
        seed: int = 0,
        monitor: str = "val_loss",
        mode: str = "auto",
        min_lr: float = 0.0,
        max_lr: float | None = None,
        verbose: int = 1,
        restore_best_weights: bool | str = "auto",
        pretrained: bool | str = "auto",
    ) -> None:
        super().__init__(
            "default",
            monitor,
            mode,
            min_lr,
            max_lr,
            verbose > 1,
            restore_best_weights=restore_best_weights,
            pretrained=pretrained,
        )
        named = pool in ("hand-written", "random")
        if not named and not (len(pool) and all(isinstance(rule, Rule) for rule in pool)):
            raise ValueError(
                f'pool must be "hand-written", "random" or a list of Rule, got {pool!r}.'
            )
        sizes = {"max_seconds": max_seconds, "trial_epochs": trial_epochs, "batch_size": batch_size}
        for name, size in sizes.items():
            if size is not None and not size > 0:
                raise ValueError(f"{name} must be above 0, got {size}.")
        if x is None and (y is not None or validation_data is not None):
            raise ValueError("CEPolicySearch was given y or validation_data without x.")
        self._data = (
            None if x is None else SearchData.read(x, y, sample_weight, validation_data, batch_size)
        )
        self.pool, self.max_seconds, self.trial_epochs = pool, max_seconds, trial_epochs
        self.seed, self.verbose = seed, verbose
        self._results = SearchResults(self.policy, best_policy=self.policy)

    @property
    def best_policy(self) -> Policy:
        return self._results.best_policy

    @property
    def best_rules(self) -> RulePolicy | None:
        return self._results.best_rules

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._results.history

    def plot(self, axes: Any = None) -> Any:
        """Draw each generation's scores and likely rules on a pair of axes, and return them."""
        from keras_qlr.reports.plots import plot_search

        return plot_search(self.history, axes)

    def restore_best_trial(self) -> None:
        """After Ctrl-C in a search without data, give the model the best trial's weights."""
        if self._driver and isinstance(self._driver.strategy, SearchInFit):
            self._driver.strategy.restore_best_trial()

    def _strategy(self, fit: Fit) -> Strategy:
        shared = (fit, self._results, self.pool, self.seed, self.verbose)
        if self._data:
            return SearchOnCopies(self._data, self.max_seconds, *shared)
        return SearchInFit(self.trial_epochs, *shared)
