"""Choosing among the policies that a learner proposes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_qlr.policy.files import from_json
from keras_qlr.policy.policies import Policy

__all__ = ["Leaderboard"]

_MOST_POLICIES = 8
_MOST_TASKS = 2000


class Leaderboard:
    """The starting policy and the proposals, with their scores on validation tasks.

    Every round brings new tasks, so a policy that won by luck does not stay ahead.
    """

    def __init__(self, start: Policy) -> None:
        self.policies = [start]
        self._scores = np.zeros((0, 1))  # (tasks, policies); NaN before a policy entered.

    def enter(self, policies: Sequence[Policy]) -> None:
        """Add policies, making room by dropping the oldest proposals other than the leader."""
        newest_first = dict.fromkeys([*self._ranking()[:1], *range(len(self.policies) - 1, 0, -1)])
        kept = [0, *sorted(list(newest_first)[: _MOST_POLICIES - 1 - len(policies)])]
        self.policies = [*(self.policies[i] for i in kept), *policies]
        unseen = np.full((len(self._scores), len(policies)), np.nan)
        self._scores = np.hstack([self._scores[:, kept], unseen])

    def record(self, scores: np.ndarray) -> None:
        """Add log losses of shape (tasks, policies)."""
        self._scores = np.vstack([self._scores, scores])[-_MOST_TASKS:]

    @property
    def best(self) -> Policy:
        """The leading proposal, whether or not it beats the start."""
        return self.policies[self._ranking()[0]]

    @property
    def start_is_beaten(self) -> bool:
        return self.ratio(self.best) < 1

    def ratio(self, policy: Policy) -> float:
        """A policy's loss ratio to the start, over all the tasks that it has met."""
        column = self.policies.index(policy, 1)
        return float(np.exp(np.nanmean(self._scores[:, column] - self._scores[:, 0])))

    def _ranking(self) -> list[int]:
        """Proposals, best first. Each is compared with the others on the tasks that both met."""
        scores = self._scores[:, 1:]
        if not scores.size:
            return []
        gaps = np.nanmean(scores[:, :, None] - scores[:, None, :], axis=0)
        return (1 + np.argsort(gaps.mean(axis=1), kind="stable")).tolist()

    def state(self) -> dict[str, Any]:
        return {"contestants": [p.to_json() for p in self.policies], "scores": self._scores}

    def restore(self, state: dict[str, Any]) -> None:
        self.policies = [from_json(str(text)) for text in state["contestants"]]
        self._scores = state["scores"]
