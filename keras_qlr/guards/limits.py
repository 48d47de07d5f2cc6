"""The guard that keeps the policy from running the base rate off to where there is no way back."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting
from keras_qlr.observation.view import View


class Limits(Guard, name="limits"):
    lowest_gain = setting(1e-4, 1e-9, 1, "The lowest base rate, over the opening's")
    highest_gain = setting(1e4, 1, 1e9, "The highest base rate, over the opening's")
    blind_gain = setting(3, 1, 1e9, "The same for a pretrained model that has not been validated")
    highest = setting(3, 0.01, 1000, "The highest base rate, in the optimizer's unit")

    def check(self, view: View) -> Intervention:
        opening, losses = view.opening, view.losses
        blind = view.profile.pretrained & (opening.speed > 0) & np.isnan(losses.best_val)
        ceiling = opening.anchor * np.where(blind, self.blind_gain, self.highest_gain)
        return Intervention(
            floor=opening.anchor * self.lowest_gain,
            ceiling=np.minimum(ceiling, self.highest * view.optimizer.unit(losses.highest)),
        )
