"""From noisy samples of advantage to a Q-table of a few hundred states."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from sklearn.tree import DecisionTreeRegressor

from keras_qlr.learning.experience import Advantages
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS, FACTORS, KEEP, UNDOES
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.conditions import Condition
from keras_qlr.policy.policies import Policy, TablePolicy

__all__ = ["fit_table"]

_LOG_FACTORS = np.log(FACTORS)
# A state's action values are a weighted sum of these: a parabola in the log of the factor, with its
# own curvature on each side, and a term for undoing. Every action's sample thus informs the others.
_SHAPES = np.column_stack(
    [
        _LOG_FACTORS,
        np.maximum(_LOG_FACTORS, 0) ** 2 / 2,
        np.minimum(_LOG_FACTORS, 0) ** 2 / 2,
        UNDOES,
    ]
)
# A small charge on acting. Without it the rate drifts wherever the actions are all alike.
_CHARGES = 0.001 * (np.abs(_LOG_FACTORS) + _LOG_FACTORS**2 / 2 + UNDOES)
_LARGEST_ADVANTAGE = 0.3  # The few larger ones are mostly luck, and would drown the rest.
_ROWS_A_TREE = 100_000
_MOST_ROWS = 200_000


def fit_table(
    samples: Advantages, start: Policy, names: Sequence[str], states: int = 500
) -> TablePolicy:
    """Fit the advantages, then cut the signals in `names` into the states that matter most.

    Boosted trees learn a correction to the values of `start`, so with few samples the table stays
    close to it. One tree over the binned signals then groups decisions whose values are alike; its
    leaves are the states, and a state's values are the means over its decisions.
    """
    bins = _binned(samples.signals, names).astype("float32")
    prior = _values_of(start, samples.signals)
    rows = np.arange(len(bins))
    target = np.clip(samples.advantage, -_LARGEST_ADVANTAGE, _LARGEST_ADVANTAGE)
    if isinstance(start, TablePolicy):  # The lead that a rule gets is no estimate to correct.
        expected = prior + _CHARGES
        target -= expected[rows, samples.action] - expected[rows, samples.greedy]
    weights = _boost(bins, _SHAPES[samples.action] - _SHAPES[samples.greedy], target)
    rows = rows[-_MOST_ROWS:]
    values = prior[rows] + weights[rows] @ _SHAPES.T
    # States should separate good actions from one another, not bad ones from worse.
    regret = np.maximum(values - values.max(axis=1, keepdims=True), -0.05)
    tree = DecisionTreeRegressor(max_leaf_nodes=states, min_samples_leaf=20, random_state=0)
    leaves = tree.fit(bins[rows], regret).apply(bins[rows])
    found = dict(_leaf_conditions(tree, names))
    means = np.array([values[leaves == leaf].mean(axis=0) for leaf in found])
    return TablePolicy(
        list(found.values()),
        (np.round(means - means[:, [KEEP]], 4) + 0.0).tolist(),
        [int((leaves == leaf).sum()) for leaf in found],
        start.settings,
    )


def _boost(bins: np.ndarray, shapes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Weights for each row, a function of its bins, such that weights . shapes fits the target.

    Each tree is grown on the gradients of a sample of the rows, and each of its leaves
    takes a short step toward the ridge regression of its own rows.
    """
    rng = np.random.default_rng(0)
    count, size = shapes.shape
    precision = 1 / (0.5 + shapes[:, 0] ** 2)  # Larger changes of rate have noisier results.
    weights = np.zeros((count, size))
    for seed in range(int(np.clip(count**0.5 / 2, 20, 160))):
        rows = rng.integers(count, size=min(count, _ROWS_A_TREE))
        shape, weighted = shapes[rows], shapes[rows] * precision[rows, None]
        gradients = weighted * (target[rows] - (weights[rows] * shape).sum(axis=1))[:, None]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=56, min_samples_leaf=200, max_features=0.3, random_state=seed
        )
        leaves = tree.fit(bins[rows], gradients * [1, 0.5, 0.5, 1]).apply(bins)
        members = coo_array((np.ones(len(rows)), (leaves[rows], np.arange(len(rows)))))
        products = (weighted[:, :, None] * shape[:, None]).reshape(len(rows), -1)
        curvatures = (members @ products).reshape(-1, size, size) + 20 * np.eye(size)
        steps = np.linalg.solve(curvatures, (members @ gradients)[..., None])[..., 0]
        weights += 0.07 * steps[leaves]
    return weights


def _binned(signals: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The bin of each signal in `names`, from rows that hold all the signals."""
    columns = dict(zip(SIGNALS, signals.T, strict=True))
    return np.column_stack([np.digitize(columns[name], SIGNALS[name].edges) for name in names])


def _leaf_conditions(
    tree: Any, names: Sequence[str], node: int = 0, when: Condition | None = None
) -> Iterator[tuple[int, Condition]]:
    """Each leaf of a scikit-learn tree fitted on binned signals, with the condition to reach it."""
    nodes, when = tree.tree_, when or {}
    if nodes.children_left[node] < 0:
        yield node, when
        return
    name = names[nodes.feature[node]]
    edge = float(SIGNALS[name].edges[int(nodes.threshold[node])])
    low, high = when.get(name, (None, None))
    yield from _leaf_conditions(tree, names, nodes.children_left[node], {**when, name: (low, edge)})
    yield from _leaf_conditions(
        tree, names, nodes.children_right[node], {**when, name: (edge, high)}
    )


def _values_of(policy: Policy, signals: np.ndarray) -> np.ndarray:
    """Each action's value less the best one's, shape (decisions, actions)."""
    chooser = Chooser([policy])
    parts = [chooser.choose(part) for part in np.array_split(signals, len(signals) // 1000 + 1)]
    states, actions = np.concatenate(parts, axis=1)
    if isinstance(policy, TablePolicy):
        table = np.array([*policy.values, np.zeros(len(policy.actions))])
        # An action that the table does not list starts as bad as the worst that it does.
        values = np.tile(table.min(axis=1, keepdims=True), len(ACTIONS))
        values[:, policy.columns] = table
        values = values[states]
        return values - values.max(axis=1, keepdims=True)
    # Rules have no values: their choice gets a lead that fades as samples come in.
    return 0.04 / (1 + len(signals) / 3000) * np.eye(len(ACTIONS))[actions] - _CHARGES
