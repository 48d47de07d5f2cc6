"""The guard that keeps the policy from the rates at which a run has been in trouble."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.losses import loss_change
from keras_qlr.observation.view import View


class Ceiling(Guard, name="ceiling"):
    rise = setting(0.5, 0.05, 10, "The rise of the loss over its recent level that sets a ceiling")
    after_rise = setting(0.7, 0.01, 1, "The ceiling then, as a share of the base rate")
    after_weight_jump = setting(0.5, 0.01, 1, "The same after a jump of the weights")
    growth = setting(1.15, 1, 10, "The factor on the ceiling at each calm decision")
    fall = setting(
        0.05, 0, 1, "The fall of the loss that this also needs, under an optimizer that has a unit"
    )

    height = state(np.inf)

    def check(self, view: View) -> Intervention:
        jumped = np.where(view.cause == "lurched", self.after_weight_jump * view.base, np.inf)
        # Where epochs are a few steps long, only the undo tells of a rise. It may come before the
        # warm-up has reached the base.
        warmed = np.minimum((view.clock.steps - view.began) / view.warm_up, 1)
        undone = np.where(view.cause == "loss_soared", self.after_rise * warmed * view.base, np.inf)
        height = np.minimum(self.height, np.minimum(jumped, undone))
        broken = (view.cause == "not_finite") & (view.opening.checks_left == 0)
        lowered = np.minimum(height, self.after_rise * view.base)
        hot = (view.rise > self.rise) | broken
        self.height = np.where(hot, lowered, height * self.growth ** self._lifts(view))
        return Intervention(ceiling=self.height)

    def _lifts(self, view: View) -> np.ndarray | bool:
        """Steps that follow the gradient blow up at the same rate again, until the run moves on."""
        if view.closes and view.optimizer.has_unit:
            return loss_change.compute(view) <= -self.fall
        return view.closes
