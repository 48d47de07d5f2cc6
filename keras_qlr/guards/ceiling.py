"""The guard that keeps the policy from the rates at which a run has been in trouble."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.view import View


class Ceiling(Guard, name="ceiling"):
    rise = setting(0.5, 0.05, 10, "The rise of the loss over its recent level that sets a ceiling")
    after_rise = setting(0.7, 0.01, 1, "The ceiling then, as a share of the base rate")
    after_weight_jump = setting(0.5, 0.01, 1, "The same after a jump of the weights")
    growth = setting(1.15, 1, 10, "The factor on the ceiling at each calm decision")

    height = state(np.inf)

    def check(self, view: View) -> Intervention:
        jumped = np.where(view.cause == "lurched", self.after_weight_jump * view.base, np.inf)
        height = np.minimum(self.height, jumped)
        broken = (view.cause == "not_finite") & (view.opening.checks_left == 0)
        lowered = np.minimum(height, self.after_rise * view.base)
        hot = (view.rise > self.rise) | broken
        self.height = np.where(hot, lowered, height * self.growth**view.closes)
        return Intervention(ceiling=self.height)
