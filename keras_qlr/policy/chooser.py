"""Looking up the actions of many runs at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import KEEP
from keras_qlr.policy.policies import Policy

__all__ = ["Chooser"]


class Chooser:
    """The policies of a population: one for each run, or one that serves them all.

    `settings`, one for each run, take the place of the policies' own.
    """

    def __init__(
        self, policies: Sequence[Policy], settings: Sequence[Mapping[str, float]] = ()
    ) -> None:
        self.policies = policies
        self.settings = settings or [policy.settings for policy in policies]
        rows = max(len(policy.conditions) for policy in policies) + 1
        # Rows past a policy's own always hold, and keep the rate.
        self._boxes = np.full((2, len(SIGNALS), len(policies), rows), np.inf)
        self._boxes[0] = -np.inf
        self._choices = np.full((len(policies), rows), KEEP)
        for i, policy in enumerate(policies):
            self._boxes[:, :, i, : len(policy.conditions)] = policy.boxes.swapaxes(1, 2)
            self._choices[i, : len(policy.conditions)] = policy.choices

    def choose(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The state and the action of each run, from finite signals of shape (runs, signals)."""
        values = signals.T[:, :, None]
        states = ((self._boxes[0] <= values) & (values < self._boxes[1])).all(axis=0).argmax(axis=1)
        return states, self._choices[np.arange(len(self.policies)), states]
