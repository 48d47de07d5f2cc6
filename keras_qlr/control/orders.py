"""Joining what the guards and the policy want at one check."""

import numpy as np

from keras_qlr.control.verdict import POLICY
from keras_qlr.guards.guard import Intervention
from keras_qlr.observation.view import NONE
from keras_qlr.policy.actions import FACTORS, KEEP, UNDOES

__all__ = ["Orders"]

_JOINS: dict[str, np.ufunc] = {
    "floor": np.maximum,
    "ceiling": np.minimum,
    "new_level": np.fmax,
    **dict.fromkeys(
        ("save", "doubted", "allows_undo", "forget_best", "takes_raise_back", "starts_over"),
        np.logical_or,
    ),
}


class Orders:
    """For each run, the first intervention that fires and the tightest of all the bounds."""

    def __init__(self, runs: int) -> None:
        self.cause = np.full(runs, NONE, object)
        self.factor = np.ones(runs)
        self.undo, self.new_window, self.save, self.doubted = np.zeros((4, runs), bool)
        self.allows_undo, self.forget_best, self.takes_raise_back = np.zeros((3, runs), bool)
        self.starts_over = np.zeros(runs, bool)
        self.floor, self.ceiling = np.zeros(runs), np.full(runs, np.inf)
        self.new_level = np.full(runs, np.nan)

    def add(self, wanted: Intervention) -> None:
        """Arrays change in place, so that the view shows later guards what has been decided."""
        for name, join in _JOINS.items():
            if (value := getattr(wanted, name)) is not Intervention._field_defaults[name]:
                join(getattr(self, name), value, out=getattr(self, name))
        if np.any(wanted.where):
            applies = wanted.where & (wanted.overrules | (self.cause == NONE))
            first = applies & ((self.cause == NONE) | wanted.undo & ~self.undo)
            np.copyto(self.cause, wanted.cause, where=first)
            np.copyto(self.factor, wanted.factor, where=applies)
            self.undo |= applies & wanted.undo
            self.new_window |= first & wanted.new_window

    def add_policy(self, action: np.ndarray) -> np.ndarray:
        """Let the policy act where no guard has fired. Returns the actions that were taken."""
        action = np.where(self.cause == NONE, action, KEEP)
        # Without evidence for it, an action that would undo only cuts.
        self.add(
            Intervention(
                self.cause == NONE, POLICY, FACTORS[action], UNDOES[action] & self.allows_undo
            )
        )
        return action

    def moved(self, base: np.ndarray) -> np.ndarray:
        """The new base rate. The bounds stop the policy, and never push a run that is past them."""
        wanted = base * self.factor
        bounded = np.clip(wanted, np.minimum(self.floor, base), np.maximum(self.ceiling, base))
        return np.where(self.cause == POLICY, bounded, wanted)
