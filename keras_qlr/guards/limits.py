"""The guard that keeps the policy from running the base rate off to where there is no way back."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.losses import loss_change, loss_left
from keras_qlr.observation.signals.movement import plainly_cold, speed
from keras_qlr.observation.view import View


class Limits(Guard, name="limits"):
    lowest_gain = setting(1e-4, 1e-9, 1, "The lowest base rate, over the opening's")
    highest_gain = setting(1e4, 1, 1e9, "The highest base rate, over the opening's")
    blind_gain = setting(3, 1, 1e9, "The same for a pretrained model that has not been validated")
    highest = setting(3, 0.01, 1000, "The highest base rate, in the optimizer's unit")
    cold_highest = setting(30, 0.01, 1e4, "The same while the run is plainly cold")
    fast = setting(1, 0, 1e30, "The speed over which an optimizer that has a unit gets no raise")
    falling = setting(0.3, 0, 1, "Nor does it get one while the loss falls by this in a window")
    endless_left = setting(
        0.5,
        0,
        1,
        "With no known end, the share of the first loss below which no raise passes the peak",
    )

    peak = state(0)  # The highest rate so far, since the opening.

    def check(self, view: View) -> Intervention:
        opening, losses = view.opening, view.losses
        blind = view.profile.pretrained & (opening.speed > 0) & np.isnan(losses.best_val)
        ceiling = opening.anchor * np.where(blind, self.blind_gain, self.highest_gain)
        ceiling = np.minimum(ceiling, self._stable(view))
        # Past the optimizer's own cap a raise would do nothing, and nor would the next cut.
        ceiling = np.minimum(ceiling, view.optimizer.cap / view.envelope)
        self.peak = np.maximum(self.peak, view.base * view.envelope * (not view.first_steps))
        if view.clock.open_ended:  # Any epoch may be the last, with no decay to mend the harm.
            left = loss_left.compute(view)
            ceiling = np.minimum(
                ceiling, np.where(left < self.endless_left, self.peak / view.envelope, np.inf)
            )
        return Intervention(floor=opening.anchor * self.lowest_gain, ceiling=ceiling)

    def _stable(self, view: View) -> np.ndarray:
        """The ceiling that the optimizer's unit sets. It is infinite without a unit."""
        unit = view.optimizer.unit(view.losses.highest)
        if not (view.closes and view.probe and view.optimizer.has_unit):
            return self.highest * unit
        highest = np.where(plainly_cold(view), self.cold_highest, self.highest)
        # Steps that follow the gradient blow up without warning, even as the loss falls.
        warm = (speed.compute(view) > self.fast) | (loss_change.compute(view) < -self.falling)
        return np.where(warm, 0, highest * unit)
