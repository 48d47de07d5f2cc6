"""The guard against steps that throw the weights far beyond their own size."""

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.parts import setting
from keras_qlr.observation.view import View


class WeightJump(Guard, name="weight_jump"):
    """Such steps kill units, and the loss may not show it."""

    reasons = {"lurched": "the weights moved by several times their own size"}

    limit = setting(
        8, 1, 1000, "The move between two checks, over the weights' size, that is undone"
    )
    cut = setting(0.1, 1e-3, 1, "The factor on the rate after such a move")

    def check(self, view: View) -> Intervention | None:
        if not view.probe:
            return None
        moved = view.probe.relative_size(view.sample - view.samples.checked, view.samples.checked)
        # A policy without an opening has a probe only when it shares a population with one.
        jumped = (moved > self.limit) & (view.opening.speed > 0)
        return Intervention(jumped, "lurched", self.cut, undo=True)
