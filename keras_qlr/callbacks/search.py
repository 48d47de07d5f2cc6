"""The callback that searches schedule rules for the user's own model."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_qlr.callbacks import carry_over
from keras_qlr.callbacks.live import Snapshot
from keras_qlr.callbacks.neighbours import backup_folder
from keras_qlr.callbacks.processes import process_count
from keras_qlr.callbacks.scheduler import Logs, QLearningRateScheduler
from keras_qlr.callbacks.steering import Steering
from keras_qlr.callbacks.trials import Trials
from keras_qlr.control.policies import Policy, Rule, RulePolicy
from keras_qlr.control.policy_file import load_policy
from keras_qlr.learning.pools import HAND_WRITTEN, random_pool
from keras_qlr.learning.rule_search import Generation, RuleSearch
from keras_qlr.rollouts.engine import population_size, working_engine
from keras_qlr.rollouts.model_search import ModelSearch
from keras_qlr.tasks.own import build_for
from keras_qlr.tasks.resplit import as_rows, resplit_tasks
from keras_qlr.tasks.task import count_rows, take_rows

__all__ = ["CEPolicySearch"]

_FEWEST_ROWS = 20


class CEPolicySearch(QLearningRateScheduler):
    """Finds a short list of schedule rules for this model, with the cross-entropy method.

    With data, it searches on copies of the model when training begins, and the `fit` then follows
    the winner. The default policy wins unless a rule list beats it on fresh seeds and splits.

    Without data, the `fit`'s own epochs are the trials. Each starts from the initial weights, and
    the model ends with those of the best trial.

    Args:
        x, y, validation_data, sample_weight: what `fit` is given: arrays, nests of arrays, or a
            finite batched dataset as `x`.
        batch_size: by default that of the dataset, or the one that gives `fit`'s steps an epoch.
        pool: the rules to draw from: "hand-written", "random", or a list of `Rule`.
        max_seconds: bounds a search with data.
        trial_epochs: without data, the length of a trial; by default an eighth of the run.
        seed: makes the search repeatable, as long as `max_seconds` does not cut it short.
        monitor, mode, min_lr, max_lr: as for `QLearningRateScheduler`. A search with data always
            compares policies by loss.
        verbose: 1 shows the search's progress, and 2 each change of rate too.

    Attributes:
        best_policy: the winner so far, which Ctrl-C leaves in place.
        best_rules: the best rule list, even if the default policy beat it.
        history: a dict for each generation, with `trials`, `best`, `threshold` and
            `slot_probabilities`. Scores are changes in loss against the default policy.
    """

    _search: RuleSearch
    _trials: Trials | None  # Only in a search without data.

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
    ) -> None:
        super().__init__("default", monitor, mode, min_lr, max_lr, verbose > 1)
        named = pool in ("hand-written", "random")
        if not named and not (len(pool) and all(isinstance(rule, Rule) for rule in pool)):
            raise ValueError(
                f'pool must be "hand-written", "random" or a list of Rule, got {pool!r}.'
            )
        sizes = {"max_seconds": max_seconds, "trial_epochs": trial_epochs, "batch_size": batch_size}
        for name, size in sizes.items():
            if size is not None and not size > 0:
                raise ValueError(f"{name} must be above 0, got {size}.")
        self._train = self._validation = None
        if x is not None:
            arrays = y is not None or all(hasattr(part, "shape") for part in keras.tree.flatten(x))
            self._train, batched = as_rows((x, y, sample_weight) if arrays else x, "x and y")
            batch_size = batch_size or batched
            if count_rows(self._train) < _FEWEST_ROWS:
                raise ValueError(
                    f"A search needs {_FEWEST_ROWS} rows, got {count_rows(self._train)}."
                )
            if validation_data is not None:
                self._validation = as_rows(validation_data, "validation_data")[0]
        elif y is not None or validation_data is not None:
            raise ValueError("CEPolicySearch was given y or validation_data without x.")
        self.pool, self.max_seconds, self.trial_epochs = pool, max_seconds, trial_epochs
        self.batch_size, self.seed, self.verbose = batch_size, seed, verbose
        self._incumbent = self.best_policy = self.policy
        self.best_rules: RulePolicy | None = None
        self.history: list[dict[str, Any]] = []

    def plot(self, axes: Any = None) -> Any:
        """Draw the elite's score and the slot probabilities on a pair of axes, and return them."""
        from keras_qlr.reports.plots import plot_search

        return plot_search(self.history, axes)

    def restore_best_trial(self) -> None:
        """After Ctrl-C in a search without data, give the model the best trial's weights."""
        if self._trials and self._trials.best_logs and self.model:
            self._trials.restore_best()
            self.decisions = self._trials.best_decisions
            self._rates.hand_back()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        trials = self._trials
        if trials and epoch == trials.epochs.stop:
            self.model.reset_metrics()
            trials.begin_next()
            self.policy = trials.policy
            self._run = self._steer(trials.epochs)
        super().on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = {} if logs is None else logs
        super().on_epoch_end(epoch, logs)
        trials = self._trials
        if trials is None:
            return
        if epoch + 1 == trials.epochs.stop:
            self._finish_trial(trials, logs)
        if epoch + 1 == self.params["epochs"] and trials.best_logs:
            self.restore_best_trial()
            logs.update(trials.best_logs)
            self._trials = None
        logs["trial"] = float(trials.number)

    def on_train_end(self, logs: Logs = None) -> None:
        trials, run = self._trials, self._run
        if trials and trials.running and run and run.saved_logs:
            run.snapshot.restore()  # A trial that was stopped competes with its best epoch.
            self._finish_trial(trials, run.saved_logs)
        self.restore_best_trial()  # After an early stop; a full run has done it in its last epoch.
        self.policy = self.best_policy
        super().on_train_end(logs)

    def _finish_trial(self, trials: Trials, logs: dict[str, Any]) -> None:
        monitored = self._options.monitor.read(logs)
        score = logs.get("loss", math.nan) if monitored is None else monitored
        trials.finish(score, logs, self.decisions)
        self._keep(trials.best_policy, {"trials": trials.number + 1})
        self.history = [generation._asdict() for generation in self._search.history]
        self._say(f"Trial {trials.number + 1}: score {score:.4g}, best {trials.best_score:.4g}")

    def _prepare(self, epochs: range) -> None:
        self.policy = self.best_policy = self._incumbent
        self.best_rules, self.history = None, []
        carry_over.forget(self.model)
        rng = np.random.default_rng(self.seed)
        pool, start = self.pool, load_policy("rules")
        assert isinstance(start, RulePolicy)
        if isinstance(pool, str):
            pool = HAND_WRITTEN if pool == "hand-written" else random_pool(rng)
        if self.pool != "hand-written":
            start = RulePolicy([rule for rule in start.rules if rule in pool], start.opening)
        self._search = RuleSearch(pool, start, 0.1 if self._train else 0.4, smoothing=0.35)
        if self._train:
            self._search_on_copies(len(epochs), rng)
            return
        length = Trials.length(len(epochs), self.trial_epochs)
        if backup_folder(self._others):
            raise ValueError("A search without data cannot resume from a backup. Pass it x and y.")
        if not self.model.built:
            raise ValueError(
                "A search without data needs a built model. Start it with keras.Input."
            )
        stopping, self._options.patience = self._options.patience, None  # It spans the trials.
        if stopping and stopping.epochs < 2 * length:
            warnings.warn(
                f"keras_qlr: the loss starts afresh every {length} epochs, so EarlyStopping with a "
                f"patience under {2 * length} may end the search after its first trials.",
                RuntimeWarning,
                stacklevel=2,
            )
        self._trials = Trials(self.model, epochs, length, self._search, self._incumbent, rng)

    def _steer(self, epochs: range) -> Steering:
        return super()._steer(range(len(self._trials.epochs)) if self._trials else epochs)

    def _resuming(self, policy: Policy) -> None:
        self.policy = self.best_policy = policy

    def _search_on_copies(self, epochs: int, rng: np.random.Generator) -> None:
        assert self._train
        if process_count() > 1:
            raise ValueError(
                "A search with data runs by the clock, so several processes would find different "
                "policies. Search in one, and give `best_policy` to QLearningRateScheduler."
            )
        deadline, model = time.monotonic() + self.max_seconds, self.model
        batch_size = self.batch_size or _batch_size(count_rows(self._train), self.params["steps"])
        build_for(model, take_rows(self._train, np.arange(2)))
        untouched = Snapshot(model)
        search = None
        try:
            # Only where a call's overhead outweighs its arithmetic do more members come cheaper.
            small = model.count_params() * batch_size < 100_000
            size = population_size(model, batch_size, 32 if small else 8)
            bounds = self._rates.bounds(self._options.min_lr, self._options.max_lr)
            patience = self._options.patience
            engine, size = working_engine(model, self._train, batch_size, size)
            tasks = resplit_tasks(model, self._train, self._validation, batch_size, epochs, rng)
            tasks = (replace(task, bounds=bounds, patience=patience) for task in tasks)
            search = ModelSearch(self._search, self._incumbent, tasks, engine, size, deadline)
            search.run(rng, self._report)
        finally:
            untouched.restore()
            self._rates.hand_back()
            model.reset_metrics()
            if search:
                self.best_rules = search.rules
                self._keep(
                    search.winner, {"trials": search.trials, "ratio_to_default": search.ratio}
                )
        self.policy = self.best_policy
        if search.ratio is None:
            self._say(
                f"No search fits in max_seconds={self.max_seconds:g}; using the default policy."
            )
        else:
            used = "the default policy" if search.winner is self._incumbent else "them"
            self._say(
                f"{search.rules}\nOn fresh runs these rules have {search.ratio:.3f} times the "
                f"default policy's loss; training with {used}."
            )

    def _keep(self, winner: Any, details: dict[str, Any]) -> None:
        if winner is not self._incumbent:
            provenance = {"method": "ce", "tasks": "one model", "seed": self.seed, **details}
            winner = self.best_rules = replace(winner, provenance=provenance)
        self.best_policy = winner

    def _report(self, generation: Generation) -> None:
        self.history.append(generation._asdict())
        self._say(
            f"Generation {len(self.history)}: {generation.trials} trials, the elite within "
            f"{math.expm1(generation.threshold):+.1%} of the default policy's loss"
        )

    def _say(self, message: str) -> None:
        if self.verbose:
            print("\n" * bool(self._trials and self._options.after_bar) + message, flush=True)

    def _release(self) -> None:
        super()._release()
        self._trials = None


def _batch_size(rows: int, steps: int | None) -> int:
    """A batch size that gives `steps` an epoch: a power of two, if one does."""
    if not steps:
        return min(32, rows)
    fitting = (2**k for k in range(1, 17) if math.ceil(rows / 2**k) == steps and 2**k <= rows)
    return next(fitting, math.ceil(rows / steps))
