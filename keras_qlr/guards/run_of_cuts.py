"""The guard that ends a run of cuts for which there is no evidence."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.losses import loss_change, val_excess
from keras_qlr.observation.signals.movement import speed
from keras_qlr.observation.view import View


class RunOfCuts(Guard, name="run_of_cuts"):
    """The evidence for a cut is a loss that rises, or weights that move fast."""

    deepest = setting(0.1, 0, 1, "The least that cuts without evidence may leave of the rate")
    rise = setting(0.02, 0, 100, "The rise of either loss that is evidence")
    fast = setting(1, 0, 1000, "The weights' speed that is evidence")

    level = state(0)  # The highest base rate since there last was evidence.

    def check(self, view: View) -> Intervention | None:
        if not view.closes:
            return None
        evidence = np.maximum(loss_change.compute(view), val_excess.compute(view)) > self.rise
        if view.probe:
            evidence |= speed.compute(view) > self.fast
        self.level = np.where(evidence | view.undo, 0, np.maximum(self.level, view.base))
        return Intervention(floor=self.deepest * self.level)
