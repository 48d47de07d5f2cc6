"""The guard against a loss that is not finite, or far above where it started."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.view import View


class Divergence(Guard, name="divergence"):
    reasons = {
        "not_finite": "the loss or the weights were not finite",
        "loss_soared": "the loss rose far above where it started",
        "loss_shifted": "the loss stayed high at every lower rate, so the rate was not the cause",
    }

    rise = setting(1, 0.1, 100, "The rise over the first steps' loss, as a share, that diverges")
    first_rise = setting(10, 0.1, 1000, "The same within the first steps, which are noisier")
    first_cut = setting(0.3, 1e-3, 1, "The factor on the rate when a run diverges")
    second_cut = setting(0.1, 1e-3, 1, "The factor when it does so twice in a row")
    later_cut = setting(0.01, 1e-3, 1, "The factor from the third time on")
    most_failures = setting(5, 2, 100, "The non-finite checks, with no clean epoch, that end a run")

    strikes = state(0)  # Diverged checks in a row.
    failures = state(0)  # Non-finite checks since the last epoch that had none.
    failed_epoch = state()

    @property
    def hopeless(self) -> np.ndarray:
        """The runs whose loss stays non-finite however far the rate is cut."""
        return self.failures >= self.most_failures

    def check(self, view: View) -> Intervention:
        losses = view.losses
        broken = ~np.isfinite(view.sample).all(axis=1)
        if view.reading.loss is not None:
            broken |= ~np.isfinite(view.loss)
        if view.reading.validation is not None:  # One that was never finite points to its data.
            broken |= ~np.isfinite(view.val) & np.isfinite(losses.best_val)
        self.failures = self.failures + broken
        self.failed_epoch = np.where(broken, view.epoch, self.failed_epoch)
        if view.reading.epoch_end:
            self.failures = np.where(self.failed_epoch == view.epoch, self.failures, 0)

        size = np.maximum(np.abs(losses.highest), losses.highest - losses.lowest)
        limit = losses.highest + size * (self.first_rise if view.first_steps else self.rise)
        soared = ~broken & (view.loss > limit)
        # A loss that stays up through every cut has another cause, such as a changing objective.
        shifted = soared & (self.strikes >= 3) & (self.failures == 0)
        undo = broken | soared & ~shifted
        self.strikes = np.where(undo, self.strikes + 1, 0)
        cuts = [self.first_cut, self.second_cut, self.later_cut]
        cut = np.choose(np.clip(self.strikes - 1, 0, 2).astype(int), cuts)
        return Intervention(
            where=broken | soared,
            cause=np.where(broken, "not_finite", np.where(shifted, "loss_shifted", "loss_soared")),
            factor=np.where(shifted, 1 / (self.second_cut * self.later_cut), cut),
            undo=undo,
            new_level=shifted,
        )
