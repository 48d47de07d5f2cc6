"""From noisy samples of advantage to a small Q-table."""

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
# A charge on acting. Without it the rate drifts wherever the actions are all alike. A raise costs
# more, as a model unlike those of the tasks may be nearer to a cliff.
_CHARGES = 0.004 * (np.abs(_LOG_FACTORS) + _LOG_FACTORS**2 / 2 + UNDOES)
_CHARGES += 0.015 * np.maximum(_LOG_FACTORS, 0)
_RULES_LEAD = 0.015  # What the choice of a starting rule is taken to be worth.
_LARGEST_ADVANTAGE = 1.5  # A ruined run must weigh in, but one must not decide a state alone.
# What a departure from the start must gain. Samples from one network are alike, so their standard
# error understates the doubt.
_ERRORS, _LEAST_GAIN = 3, 0.01
_DOUBT_WITHOUT_OPENING = 0.3  # To keep the user's rate is no safe choice, so less is asked then.
_FEWEST_SAMPLES = 200  # That anything is estimated from.
_ROWS_A_TREE = 100_000
_MOST_ROWS = 200_000


def fit_table(
    samples: Advantages, start: Policy, names: Sequence[str], states: int = 64
) -> TablePolicy:
    """Correct the values of `start`, and cut its states finer by the signals in `names`.

    Boosted trees learn the correction. Within each state or rule of `start`, one tree over the
    binned signals then groups decisions whose values are alike. Its leaves are the new states,
    about `states` in all, and their values are the means over their decisions. To depart from
    `start` is charged for its doubt, so thin evidence changes nothing.
    """
    bins = _binned(samples.signals, names).astype("float32")
    chooser, priors = Chooser([start]), _values_of(start)
    parts = np.array_split(samples.signals, len(bins) // 1000 + 1)
    old_states = np.concatenate([chooser.choose(part)[0] for part in parts])
    target = np.clip(samples.advantage, -_LARGEST_ADVANTAGE, _LARGEST_ADVANTAGE)
    if isinstance(start, TablePolicy):  # The lead that a rule gets is no estimate to correct.
        expected = priors + _CHARGES
        target -= expected[old_states, samples.action] - expected[old_states, samples.greedy]
    shapes = _SHAPES[samples.action] - _SHAPES[samples.greedy]
    weights = _boost(bins, shapes, target)
    noise = target - (weights * shapes).sum(axis=1)

    conditions, table, visits = [], [], []
    recent = np.arange(len(bins))[-_MOST_ROWS:]
    for old, (when, prior) in enumerate(zip([*start.conditions, {}], priors, strict=True)):
        rows = recent[old_states[recent] == old]
        values = prior + weights[rows] @ _SHAPES.T
        usual = prior.argmax()
        departure = np.abs(_LOG_FACTORS - _LOG_FACTORS[usual]) + np.not_equal(UNDOES, UNDOES[usual])
        departure *= 1 if start.has_opening else _DOUBT_WITHOUT_OPENING
        most = round(states * len(rows) / len(recent))
        for condition, members in _groups(bins[rows], values, names, most, when):
            count, mean = int(members.sum()), prior
            if count >= _FEWEST_SAMPLES:
                error = noise[rows[members]].std() / np.sqrt(count)
                mean = values[members].mean(axis=0) - (_ERRORS * error + _LEAST_GAIN) * departure
            if condition or count:
                conditions.append(condition)
                table.append((np.round(mean - mean[KEEP], 4) + 0.0).tolist())
                visits.append(count)
    return TablePolicy(conditions, table, visits, start.settings)


def _groups(
    bins: np.ndarray, values: np.ndarray, names: Sequence[str], most: int, when: Condition
) -> Iterator[tuple[Condition, np.ndarray]]:
    """Cut the decisions for which `when` holds into `most` boxes or fewer, each with its mask."""
    if most < 2 or len(bins) < 2 * _FEWEST_SAMPLES:
        yield when, np.ones(len(bins), bool)
        return
    # States should separate good actions from one another, not bad ones from worse.
    regret = np.maximum(values - values.max(axis=1, keepdims=True), -0.05)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=most, min_samples_leaf=_FEWEST_SAMPLES, random_state=0
    )
    leaves = tree.fit(bins, regret).apply(bins)
    for leaf, condition in _leaf_conditions(tree, names, when):
        yield condition, leaves == leaf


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
            max_leaf_nodes=56, min_samples_leaf=_FEWEST_SAMPLES, max_features=0.3, random_state=seed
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
    tree: Any, names: Sequence[str], when: Condition, node: int = 0
) -> Iterator[tuple[int, Condition]]:
    """Each leaf of a scikit-learn tree fitted on binned signals, with `when` narrowed to it."""
    nodes = tree.tree_
    if nodes.children_left[node] < 0:
        yield node, when
        return
    name = names[nodes.feature[node]]
    edge = float(SIGNALS[name].edges[int(nodes.threshold[node])])
    low, high = when.get(name, (None, None))
    yield from _leaf_conditions(tree, names, {**when, name: (low, edge)}, nodes.children_left[node])
    yield from _leaf_conditions(
        tree, names, {**when, name: (edge, high)}, nodes.children_right[node]
    )


def _values_of(policy: Policy) -> np.ndarray:
    """The actions' values in each state or rule, and in a last row for where none holds."""
    if isinstance(policy, TablePolicy):
        table = np.array([*policy.values, np.zeros(len(policy.actions))])
        # An action that the table does not list starts as bad as the worst that it does.
        values = np.tile(table.min(axis=1, keepdims=True), len(ACTIONS))
        values[:, policy.columns] = table
        return values
    choices = np.array([*policy.choices, KEEP])
    lead = (_RULES_LEAD + _CHARGES[choices]) * (choices != KEEP)
    return lead[:, None] * np.eye(len(ACTIONS))[choices] - _CHARGES
