"""The guard that ends a run on its best weights."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.losses import relative_change
from keras_qlr.observation.parts import setting
from keras_qlr.observation.view import View


class BestEnding(Guard, name="best_ending"):
    reasons = {"best_was_earlier": "the run was better at an earlier point"}

    rise = setting(1, 0.05, 100, "Without validation, the last window's rise that is undone")

    def check(self, view: View) -> Intervention:
        losses = view.losses
        worse = view.patience.spent & (view.val > losses.best_val)
        if view.clock.finished:
            soared = relative_change(losses.window_loss, losses.saved_loss, losses.zero) > self.rise
            worse = np.where(np.isnan(view.val), soared, view.val > losses.best_val)
        return Intervention(worse & ~view.undo, "best_was_earlier", undo=True)
