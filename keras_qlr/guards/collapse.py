"""The guard that sees a network die, and takes it back to when it lived."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.losses import STEADY_STEPS, relative_change
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.movement import distance, inner_speed
from keras_qlr.observation.view import View

_SETTLING_STEPS = 16  # By then a model has mostly learned to predict the mean.


class Collapse(Guard, name="collapse"):
    """A dead network gives one output for all inputs, so no gradient reaches its inner layers.

    Its weights have gone far, unlike a cold network's, and have all but stopped. Its loss is little
    better than it was early on, unlike that of a network which has solved its task. It goes back to
    the snapshot if that had learned something, and otherwise to the initial weights.
    """

    reasons = {
        "collapsed": "the inner layers had stopped learning, with the loss where it was early on"
    }

    slowdown = setting(
        0.02, 0, 1, "The share of their top speed under which inner layers have stopped"
    )
    memory = setting(0.8, 0, 1, "The share of that top speed that is remembered a window later")
    far = setting(0.2, 0, 100, "The move from the initial weights, over their size, that is far")
    progress = setting(0.25, 0, 1, "The fall from the early loss that shows a model has learned")
    cut = setting(0.3, 1e-3, 1, "The largest factor on the base after a collapse")
    safe = setting(0.4, 0.01, 100, "The most that it may be, over the last rate that lived", 0.4)
    ceiling = setting(0.3, 1e-3, 1, "The ceiling from then on, as a share of the rate before")
    most = setting(3, 0, 100, "The collapses that a run may come back from")

    early_loss = state()
    top_speed = state(0)  # For each unit of the base rate.
    lively_rate = state(np.inf)  # That of the last window at about the top speed.
    height = state(np.inf)
    count = state(0)
    outgrown = state(0)  # Whether a snapshot has learned, so that the initial weights can go.

    def check(self, view: View) -> Intervention | None:
        if not view.closes or not view.probe or view.probe.depth < 2 or view.clock.open_ended:
            return None
        losses, clock = view.losses, view.clock
        measured = (losses.window_steps >= STEADY_STEPS) & ~view.undo & (view.opening.speed > 0)
        measured &= clock.steps >= view.began + _SETTLING_STEPS
        speed = np.where(measured, inner_speed(view) / view.base, np.nan)
        first = measured & np.isnan(self.early_loss)
        self.early_loss = np.where(first, losses.window_loss, self.early_loss)

        def learned(loss: np.ndarray) -> np.ndarray:
            return relative_change(loss, self.early_loss, losses.zero) < -self.progress

        # Weights that slow down gradually, or while the loss is low, are settling, not dying.
        low = learned(losses.window_loss)
        top = np.where(low, 0, self.memory * self.top_speed)
        rate = view.base * losses.window_envelope / losses.window_steps
        self.lively_rate = np.where(speed >= top, rate, self.lively_rate)
        self.top_speed = np.where(measured, np.fmax(top, speed), self.top_speed)
        dead = (speed < self.slowdown * self.top_speed) & ~low
        dead &= (distance.compute(view) > self.far) & (self.count < self.most)
        dead &= not clock.finished
        self.count = self.count + dead
        saved = np.fmin(losses.at_snapshot, losses.best_val if view.validates_loss else np.nan)
        self.outgrown = np.maximum(self.outgrown, learned(saved))
        self.height = np.where(dead, self.ceiling * view.base, self.height)
        return Intervention(
            dead,
            "collapsed",
            np.minimum(self.cut, self.safe * self.lively_rate / view.base),
            undo=True,
            overrules=True,
            ceiling=self.height,
            starts_over=dead & (self.outgrown == 0) & view.may_start_over,
        )

    def start_over(self, where: np.ndarray) -> None:
        self._forget(where, "early_loss", "top_speed", "lively_rate")
