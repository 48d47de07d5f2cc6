"""Watkins's Q(lambda) on batches of whole runs, with boosted trees for the value function.

An action value is split as Q(s, a) = V(context) + A(s, a). V, the value of acting greedily, may
use whatever explains a return, including things that a policy cannot see. That takes most of the
noise out of the advantages A, which are all that a choice of action depends on.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

__all__ = ["Transitions", "action_values", "lambda_returns"]


@dataclass
class Transitions:
    """Decisions, run after run and in order within each."""

    context: np.ndarray  # Shape (decisions, features).
    reward: np.ndarray
    explored: np.ndarray  # Whether the action was not the greedy one.
    left: np.ndarray  # The number of later decisions in the same run.


def lambda_returns(steps: Transitions, greedy_values: np.ndarray, trace_decay: float) -> np.ndarray:
    """G[t] = r[t] + (1 - c) max_a Q(s[t+1], a) + c G[t+1], undiscounted.

    `greedy_values` holds max_a Q for each decision. c is `trace_decay`, the lambda of the name, or
    0 where the next action explored. So lambda = 0 gives the target of one-step Q-learning.
    """
    returns = steps.reward.astype(float)
    for left in range(1, steps.left.max(initial=0) + 1):
        now = np.flatnonzero(steps.left == left)
        carried = trace_decay * ~steps.explored[now + 1]
        returns[now] += (1 - carried) * greedy_values[now + 1] + carried * returns[now + 1]
    return returns


def action_values(
    steps: Transitions, trace_decay: float, sweeps: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """For each decision, a sample of Q for the action taken and the fitted Q of the greedy one."""
    # The first targets are whole returns, exploration included; each sweep then corrects them.
    unbroken = Transitions(steps.context, steps.reward, np.zeros_like(steps.explored), steps.left)
    returns = lambda_returns(unbroken, np.zeros(len(steps.left)), 1)
    critic = HistGradientBoostingRegressor(
        learning_rate=0.2, max_iter=50, min_samples_leaf=40, early_stopping=False, random_state=0
    )
    # Its threads wait for one another, which takes ten times as long when the cores are busy.
    with threadpool_limits(1, "openmp"):
        for _ in range(sweeps):
            critic.fit(steps.context[~steps.explored], returns[~steps.explored])
            greedy_values = critic.predict(steps.context)
            returns = lambda_returns(steps, greedy_values, trace_decay)
    return returns, greedy_values
