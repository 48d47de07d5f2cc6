"""The guard that ends a run of cuts for which there is no evidence."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.losses import STEADY_STEPS
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.losses import loss_change, val_excess
from keras_qlr.observation.signals.model import stale_statistics
from keras_qlr.observation.signals.movement import speed
from keras_qlr.observation.view import View


class RunOfCuts(Guard, name="run_of_cuts"):
    """The evidence for a cut is a loss that rises, or weights that move fast.

    A pretrained model whose BatchNormalization is taking on new statistics has to move far, to
    match them. Until they have caught up, it gets no cut at all without plain evidence.
    """

    deepest = setting(0.1, 0, 1, "The least that cuts without evidence may leave of the rate")
    rise = setting(0.02, 0, 100, "The rise of either loss that is evidence")
    fast = setting(1, 0, 1000, "The weights' speed that is evidence")
    stale = setting(0.002, 0, 1, "The stale share of a fine-tune's statistics that bars such cuts")
    racing = setting(3, 0, 1000, "The weights' speed that is evidence until then")

    level = state(0)  # The highest base rate since there last was evidence.

    def check(self, view: View) -> Intervention | None:
        if not view.closes:
            return None
        adapting = view.profile.pretrained & (stale_statistics.compute(view) > self.stale)
        telling = ~adapting | (view.losses.window_steps >= STEADY_STEPS)
        rise = np.maximum(loss_change.compute(view) * telling, val_excess.compute(view))
        evidence = rise > self.rise
        if view.probe:
            evidence |= speed.compute(view) > np.where(adapting, self.racing, self.fast)
        self.level = np.where(evidence | view.undo, 0, np.maximum(self.level, view.base))
        return Intervention(floor=np.where(adapting, 1, self.deepest) * self.level)
