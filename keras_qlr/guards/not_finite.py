"""The guard against a loss or weights that are NaN or infinite."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.view import View


class NotFinite(Guard, name="not_finite"):
    reasons = {"not_finite": "the loss or the weights were not finite"}

    first_cut = setting(0.3, 1e-3, 1, "The factor on the rate when a run turns non-finite")
    second_cut = setting(0.1, 1e-3, 1, "The factor when it does so twice in a row")
    later_cut = setting(0.01, 1e-3, 1, "The factor from the third time on")
    most_failures = setting(5, 2, 100, "The non-finite checks, with no clean epoch, that end a run")

    strikes = state(0)  # Non-finite checks in a row.
    failures = state(0)  # Those since the last epoch that had none.
    failed_epoch = state()

    @property
    def hopeless(self) -> np.ndarray:
        """The runs whose loss stays non-finite however far the rate is cut."""
        return self.failures >= self.most_failures

    def check(self, view: View) -> Intervention:
        broken = ~np.isfinite(view.sample).all(axis=1) | (not view.reading.finite)
        if view.reading.loss is not None:
            broken |= ~np.isfinite(view.loss) & ~view.on_snapshot
        if view.reading.validation is not None:  # One that was never finite points to its data.
            broken |= ~np.isfinite(view.val) & np.isfinite(view.losses.best_val)
        self.failures = self.failures + broken
        self.failed_epoch = np.where(broken, view.epoch, self.failed_epoch)
        if view.reading.epoch_end:
            self.failures = np.where(self.failed_epoch == view.epoch, self.failures, 0)
        self.strikes = np.where(broken, self.strikes + 1, 0)
        cuts = [self.first_cut, self.second_cut, self.later_cut]
        cut = np.choose(np.clip(self.strikes - 1, 0, 2).astype(int), cuts)
        return Intervention(broken, "not_finite", cut, undo=True)
