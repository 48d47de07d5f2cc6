"""Exploring around a policy, and turning the runs into samples of each action's advantage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_qlr.learning.q_learning import Transitions, action_values
from keras_qlr.learning.runs import Runs, regrets
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.policies import Policy

__all__ = ["Advantages", "Explorer", "advantages"]

_EXPLORATIONS_A_RUN = 3.5
_PROGRESS = list(SIGNALS).index("progress")
_WEIGHTS = np.array([2, 1, 2, 2, 2, 2, 1, 0.7, 1.3])  # By action: the drastic ones less often.


class Explorer(Chooser):
    """Epsilon-greedy around one policy. Run 0 never explores, and is the others' yardstick."""

    def __init__(self, policy: Policy, decisions: int, rng: np.random.Generator) -> None:
        super().__init__([policy])
        self._epsilon = min(_EXPLORATIONS_A_RUN / decisions, 0.4)
        self._rng = rng

    def choose(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, greedy = super().choose(signals)
        # Early decisions matter most, and their results are the noisiest.
        explores = self._rng.random(len(greedy)) < self._epsilon * (1.4 - signals[:, _PROGRESS])
        explores[0] = False
        # The largest of log weight + Gumbel noise is a draw in proportion to the weights.
        keys = np.log(_WEIGHTS) + self._rng.gumbel(size=(len(greedy), len(ACTIONS)))
        keys[np.arange(len(greedy)), greedy] = -np.inf
        return states, np.where(explores, keys.argmax(axis=1), greedy)


class Advantages(NamedTuple):
    """Exploring decisions: by how much `action` lowered the final regret against `greedy`."""

    signals: np.ndarray
    action: np.ndarray
    greedy: np.ndarray
    advantage: np.ndarray


def advantages(populations: Sequence[Runs], policy: Policy, trace_decay: float) -> Advantages:
    """Estimate advantages from populations that an `Explorer` ran around `policy`.

    A run's one reward, at its end, is by how much its regret is below that of run 0, which saw
    the same weights and batches. The critic sees how far the run is from run 0 at each decision.
    """
    choices = np.array([*policy.choices, 0])
    parts = []
    for runs in populations:
        rows = runs.chosen.T.copy()  # Run after run.
        rows[0] = False
        lead = runs.hidden[:, :1]
        context = np.concatenate(
            [
                runs.signals,
                runs.hidden - lead,
                np.broadcast_to(runs.score[0] - lead[..., :2], runs.hidden[..., :2].shape),
                runs.hidden[..., :2] - runs.score[0],
            ],
            axis=2,
        )
        left = rows.sum(axis=1, keepdims=True) - rows.cumsum(axis=1)
        regret = regrets(runs.score)
        reward = (left == 0) * (regret[0] - regret)[:, None]
        columns = (context.swapaxes(0, 1), reward, left, runs.action.T, choices[runs.state.T])
        parts.append([column[rows] for column in columns])
    context, reward, left, action, greedy = map(np.concatenate, zip(*parts, strict=True))
    explored = action != greedy
    if explored.all():
        raise ValueError("the runs are too short to learn from; give them more epochs or rows")
    returns, values = action_values(Transitions(context, reward, explored, left), trace_decay)
    signals = context[explored, : populations[0].signals.shape[2]].astype("float32")
    return Advantages(signals, action[explored], greedy[explored], (returns - values)[explored])
