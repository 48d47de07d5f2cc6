"""The search without data: the `fit`'s own epochs are its trials."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from keras_qlr.callbacks.messages import warn
from keras_qlr.callbacks.search_strategy import SearchStrategy
from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.callbacks.trials import Trials
from keras_qlr.model.kernels import probe_of
from keras_qlr.model.profile import profile_of
from keras_qlr.policy.policies import RulePolicy
from keras_qlr.tasks.task import Metric

__all__ = ["SearchInFit"]


class SearchInFit(SearchStrategy):
    def __init__(self, trial_epochs: int | None, *shared: Any) -> None:
        super().__init__(*shared)
        self._trial_epochs = trial_epochs
        self._trials: Trials | None = None  # From the first epoch on.

    def begin(self, epochs: range) -> None:
        fit, length = self.fit, Trials.length(len(epochs), self._trial_epochs)
        if fit.neighbours.backup_folder:
            raise ValueError("A search without data cannot resume from a backup. Pass it x and y.")
        if not fit.model.built:
            raise ValueError(
                "A search without data needs a built model. Start it with keras.Input."
            )
        stopping, fit.patience = fit.patience, None  # It spans the trials.
        if stopping and stopping.epochs < 2 * length:
            warn(
                f"the loss starts afresh every {length} epochs, so EarlyStopping with a "
                f"patience under {2 * length} may end the search after its first trials."
            )
        # Trials are compared by their monitored values, so each gives its best.
        fit.options = replace(fit.options, restore=bool(fit.options.restore))
        self.forget_results()
        search = self.new_search(profile_of(fit.model, probe_of(fit.model), fit.options.pretrained))
        self._trials = Trials(fit, epochs, length, search, self.incumbent, self.rng)

    def run_epochs(self, left: range) -> range:
        return range(len(self._trials.epochs)) if self._trials else left

    def begin_epoch(self, epoch: int) -> bool:
        if not self._trials or epoch != self._trials.epochs.stop:
            return False
        self._trials.begin_next()
        self.results.policy = self._trials.policy
        return True

    def end_epoch(self, epoch: int, run: SteeredRun | None, logs: dict[str, Any]) -> None:
        if self._trials and run:
            if epoch + 1 == self._trials.epochs.stop:
                self._finish_trial(self._trials, run, on_snapshot=bool(run.waiting_undo))
            logs["trial"] = float(self._trials.number)

    def end(self, run: SteeredRun) -> Mapping[str, float]:
        trials = self._trials
        assert trials
        if trials.running and run.saved_logs:  # A stopped trial competes with its best epoch.
            self._finish_trial(trials, run, on_snapshot=True)
        self.restore_best_trial()
        self.results.policy = self.results.best_policy
        return trials.best_logs or run.final_logs

    def restore_best_trial(self) -> None:
        if self._trials and self._trials.best_logs:
            self.fit.end_on(self._trials.best, as_validated="val_loss" in self._trials.best_logs)
            self.results.decisions = self._trials.best_decisions
            self.fit.rates.hand_back()

    def _finish_trial(self, trials: Trials, run: SteeredRun, on_snapshot: bool) -> None:
        logs = run.saved_logs if on_snapshot else run.last_logs
        monitored = self.fit.scores.monitored(logs)
        score = logs.get("loss", math.nan) if monitored is None else monitored
        trials.finish(score, logs, run.decisions, run.snapshot if on_snapshot else None)
        best = trials.best_policy
        rules = best if isinstance(best, RulePolicy) else None
        self.keep(rules, best is not self.incumbent, {"trials": trials.number + 1})
        name = "loss" if monitored is None else self.fit.options.monitor
        shown = Metric(name, monitored is not None and self.fit.scores.rises).turned
        self.results.history = [
            line
            | {"monitor": name, "elite": shown(line["elite"]), "default": shown(line["default"])}
            for line in trials.history
        ]
        if self.verbose:
            self.fit.say(
                f"Trial {trials.number + 1}: {name} {shown(score):.4g}, "
                f"best {shown(trials.best_score):.4g}"
            )
