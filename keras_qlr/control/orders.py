"""Joining what the guards and the policy want at one check."""

import numpy as np

from keras_qlr.control.verdict import POLICY
from keras_qlr.guards.guard import Intervention
from keras_qlr.observation.view import NONE
from keras_qlr.policy.actions import FACTORS, KEEP, UNDOES

__all__ = ["Orders"]


class Orders:
    """For each run, the first intervention that fires and the tightest of all the bounds."""

    def __init__(self, runs: int) -> None:
        self.cause = np.full(runs, NONE, object)
        self.factor = np.ones(runs)
        self.undo, self.new_window, self.new_level, self.takes_raise_back = np.zeros(
            (4, runs), bool
        )
        self.floor, self.ceiling = np.zeros(runs), np.full(runs, np.inf)

    def add(self, wanted: Intervention) -> None:
        self.floor = np.maximum(self.floor, wanted.floor)
        self.ceiling = np.minimum(self.ceiling, wanted.ceiling)
        self.new_level |= wanted.new_level
        self.takes_raise_back |= wanted.takes_raise_back
        if np.any(wanted.where):
            first = wanted.where & (self.cause == NONE)
            applies = wanted.where if wanted.overrules else first
            np.copyto(self.cause, wanted.cause, where=first)
            np.copyto(self.factor, wanted.factor, where=applies)
            self.undo |= applies & wanted.undo
            self.new_window |= first & wanted.new_window

    def add_policy(self, action: np.ndarray, save: np.ndarray) -> np.ndarray:
        """Let the policy act where no guard has fired. Returns the actions that were taken."""
        action = np.where(self.cause == NONE, action, KEEP)
        # A new best is never thrown away.
        self.add(Intervention(self.cause == NONE, POLICY, FACTORS[action], UNDOES[action] & ~save))
        return action

    def moved(self, base: np.ndarray) -> np.ndarray:
        """The new base rate. The bounds stop the policy, and never push a run that is past them."""
        wanted = base * self.factor
        bounded = np.clip(wanted, np.minimum(self.floor, base), np.maximum(self.ceiling, base))
        return np.where(self.cause == POLICY, bounded, wanted)
