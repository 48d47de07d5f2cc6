"""From noisy samples of advantage to a Q-table of a few hundred states."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from keras_qlr.control.actions import ACTIONS, FACTORS, KEEP, UNDOES
from keras_qlr.control.policies import Condition, Policy, TablePolicy, Team
from keras_qlr.control.signals import SIGNALS
from keras_qlr.learning.experience import Advantages

__all__ = ["binned", "fit_table", "leaf_conditions"]

_RULE_MARGIN = 0.01  # What the actions that a starting rule passes over are first taken to cost.
_LARGEST_ADVANTAGE = 0.6
_MOST_ROWS = 40_000


def fit_table(
    samples: Advantages, start: Policy, names: Sequence[str], states: int = 300
) -> TablePolicy:
    """Fit the advantages, then cut the signals in `names` into the states that matter most.

    Boosted trees learn a correction to the values of `start`, so with few samples the table stays
    close to it. One tree over the binned signals then groups decisions whose values are alike; its
    leaves are the states, and a state's values are the means over its decisions.
    """
    bins = binned(samples.signals, names)
    prior = _values_of(start, samples.signals)

    def features(rows: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.column_stack([bins[rows], np.log(FACTORS[action]), UNDOES[action], prior[rows, action]])

    # The greedy action's advantage is zero by definition, which pins each decision's values.
    rows = np.tile(np.arange(len(bins)), 2)
    action = np.concatenate([samples.action, samples.greedy])
    target = np.concatenate([samples.advantage, np.zeros(len(bins))])
    target = np.clip(target, -_LARGEST_ADVANTAGE, _LARGEST_ADVANTAGE) - prior[rows, action]
    booster = HistGradientBoostingRegressor(
        learning_rate=0.12,
        max_iter=int(np.clip(len(bins) ** 0.5 / 2, 10, 200)),
        max_leaf_nodes=40,
        min_samples_leaf=150,
        max_features=0.5,
        early_stopping=False,
        random_state=0,
    ).fit(features(rows, action), target)

    rows = np.arange(len(bins))[-_MOST_ROWS:]
    values = prior[rows] + np.column_stack(
        [booster.predict(features(rows, np.full(len(rows), a))) for a in range(len(ACTIONS))]
    )
    # States should separate good actions from one another, not bad ones from worse.
    regret = np.maximum(values - values.max(axis=1, keepdims=True), -0.03)
    tree = DecisionTreeRegressor(max_leaf_nodes=states, min_samples_leaf=20, random_state=0)
    leaves = tree.fit(bins[rows], regret).apply(bins[rows])
    found = dict(leaf_conditions(tree, names))
    means = np.array([values[leaves == leaf].mean(axis=0) for leaf in found])
    return TablePolicy(
        list(found.values()),
        (np.round(means - means[:, [KEEP]], 4) + 0.0).tolist(),
        [int((leaves == leaf).sum()) for leaf in found],
        start.opening,
    )


def binned(signals: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The bin of each signal in `names`, from rows that hold all the signals."""
    columns = dict(zip(SIGNALS, signals.T, strict=True))
    return np.column_stack([np.digitize(columns[name], SIGNALS[name].edges) for name in names])


def leaf_conditions(
    tree: Any, names: Sequence[str], node: int = 0, when: Condition | None = None
) -> Iterator[tuple[int, Condition]]:
    """Each leaf of a scikit-learn tree fitted on `binned` signals, with the condition to reach it."""
    nodes, when = tree.tree_, when or {}
    if nodes.children_left[node] < 0:
        yield node, when
        return
    name = names[nodes.feature[node]]
    edge = float(SIGNALS[name].edges[int(nodes.threshold[node])])
    low, high = when.get(name, (None, None))
    yield from leaf_conditions(tree, names, nodes.children_left[node], {**when, name: (low, edge)})
    yield from leaf_conditions(tree, names, nodes.children_right[node], {**when, name: (edge, high)})


def _values_of(policy: Policy, signals: np.ndarray) -> np.ndarray:
    """Each action's value less the best one's, shape (decisions, actions)."""
    team = Team([policy])
    parts = [team.choose(part) for part in np.array_split(signals, len(signals) // 1000 + 1)]
    states, actions = np.concatenate(parts, axis=1)
    if isinstance(policy, TablePolicy):
        values = np.array([*policy.values, np.zeros(len(ACTIONS))])[states]
        return values - values.max(axis=1, keepdims=True)
    return _RULE_MARGIN * (np.eye(len(ACTIONS))[actions] - 1)
