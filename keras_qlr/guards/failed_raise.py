"""The guard that takes back the policy's raises when they do harm."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting
from keras_qlr.observation.view import View


class FailedRaise(Guard, name="failed_raise"):
    """Cuts by the root of the gain over the opening's rate, within limits.

    It undoes nothing: whether the weights were harmed is for the setback guard to find out.
    """

    reasons = {"raised_too_far": "the loss jumped after the rate was raised"}

    rise = setting(1, 0.05, 10, "The rise of the loss over its recent level that fails a raise")
    gain = setting(
        1.05, 0, 100, "The base, over the opening's, from which the rate counts as raised"
    )
    val_rise = setting(0.1, 0, 10, "With no known end, the rise in validation loss that fails one")
    mildest_cut = setting(0.5, 1e-3, 1, "The largest factor on the rate after a failed raise")
    deepest_cut = setting(0.3, 1e-3, 1, "The smallest such factor")

    def check(self, view: View) -> Intervention:
        anchor, best = view.opening.anchor, view.losses.best_val
        failed = (view.rise > self.rise) & (view.base > self.gain * anchor)
        if view.clock.open_ended:  # Any epoch may be the last, with no decay to mend the harm.
            failed |= (view.last_factor > 1) & (view.val > best + self.val_rise * np.abs(best))
        cut = np.minimum(np.sqrt(anchor / view.base), self.mildest_cut).clip(self.deepest_cut)
        taken_back = failed & view.clock.open_ended
        return Intervention(failed, "raised_too_far", cut, takes_raise_back=taken_back)
