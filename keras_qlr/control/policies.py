"""Q-tables and rule lists: both map a box of signal values to an action."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.control.actions import ACTIONS, KEEP, action_index
from keras_qlr.control.signals import SIGNALS

__all__ = ["Condition", "Opening", "Policy", "Rule", "RulePolicy", "TablePolicy", "Team"]

Condition = Mapping[str, tuple[float | None, float | None]]
"""Signal name to (low, high). It holds if low <= value < high for each; None is no bound."""

_COLUMNS = {name: column for column, name in enumerate(SIGNALS)}


class Opening(NamedTuple):
    """The speed of the weights that the first step's measurement sets the base rate to."""

    fresh: float = 0.8
    pretrained: float = 0.05


class Policy:
    """Conditions in priority order, each with an action. Where none holds, the rate is kept."""

    conditions: Sequence[Condition]
    choices: Sequence[int]
    opening: Opening | None
    provenance: dict[str, Any]

    @property
    def reads_weights(self) -> bool:
        named = (name for condition in self.conditions for name in condition)
        return self.opening is not None or any(SIGNALS[name].reads_model for name in named)

    @cached_property
    def boxes(self) -> np.ndarray:
        """Lower and upper bounds, shape (2, conditions, signals)."""
        boxes = np.full((2, len(self.conditions), len(SIGNALS)), np.inf)
        boxes[0] = -np.inf
        for row, condition in enumerate(self.conditions):
            for name, bounds in condition.items():
                for side, bound in enumerate(bounds):
                    if bound is not None:
                        boxes[side, row, _COLUMNS[name]] = bound
        return boxes

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "boxes"}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy as JSON. A reader sees the old file or the new one, never a part."""
        from keras_qlr.control.policy_file import save_policy

        save_policy(self, path)


@dataclass(frozen=True)
class Rule:
    """`Rule({"val_excess": (0.05, None)}, "undo and x0.1")`: a condition and an action's name."""

    when: Condition
    then: str

    def __post_init__(self) -> None:
        check_condition(self.when)
        action_index(self.then)

    def __str__(self) -> str:
        return f"if {describe(self.when)} then {self.then}"


@dataclass
class RulePolicy(Policy):
    """Rules in priority order: the first that holds fires. `RulePolicy(())` always keeps."""

    rules: Sequence[Rule]
    opening: Opening | None = field(default_factory=Opening)
    provenance: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.rules = tuple(self.rules)
        self.conditions = [rule.when for rule in self.rules]
        self.choices = [action_index(rule.then) for rule in self.rules]

    def __str__(self) -> str:
        tests = [f"{i}. if {describe(rule.when)}" for i, rule in enumerate(self.rules, 1)]
        width = max(map(len, tests), default=0)
        lines = [f"{t:{width}}    then {r.then}" for t, r in zip(tests, self.rules, strict=True)]
        return "\n".join([*lines, "otherwise keep" if lines else "always keep"])


@dataclass
class TablePolicy(Policy):
    """A Q-table: a row of action values for each discrete state, in the order of `ACTIONS`.

    `visits` counts the decisions that fell in each state while the table was learned.
    """

    conditions: Sequence[Condition] = field(repr=False)
    values: Sequence[Sequence[float]] = field(repr=False)
    visits: Sequence[int] = field(repr=False)
    opening: Opening | None = field(default_factory=Opening)
    provenance: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.choices = [int(np.argmax(row)) for row in self.values]

    def __str__(self) -> str:
        return f"a Q-table of {len(self.conditions)} states and {len(ACTIONS)} actions"


class Team:
    """The policies of a population: one for each run, or one that serves them all."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self.policies = policies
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


def check_condition(condition: Condition) -> None:
    for name, bounds in condition.items():
        if name not in SIGNALS:
            raise ValueError(f"unknown signal {name!r}; the signals are {', '.join(SIGNALS)}")
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise ValueError(f"{name} needs a pair of bounds (low, high), got {bounds!r}")
        given = [bound for bound in bounds if bound is not None]
        if (
            not given
            or not all(map(math.isfinite, given))
            or (len(given) == 2 and given[0] >= given[1])
        ):
            raise ValueError(f"{name} needs a finite bound, and low below high, got {bounds!r}")


def describe(condition: Condition) -> str:
    """A condition in plain words."""
    return " and ".join(_test(name, *bounds) for name, bounds in condition.items()) or "always"


def _test(name: str, low: float | None, high: float | None) -> str:
    signal = SIGNALS[name]
    if signal.style == "flag":
        return signal.phrase if high is None or high > 1 else f"not ({signal.phrase})"
    shown = [
        f"{100 * bound:g}%" if signal.style == "percent" else f"{bound:g}"
        for bound in (low, high)
        if bound is not None
    ]
    if len(shown) == 2:
        return f"{signal.phrase} is from {shown[0]} to {shown[1]}"
    if name == "val_excess" and low is not None and low > 0:
        return f"validation loss is {shown[0]} above its best"
    if name == "moved":
        return f"weights moved {'less than' if low is None else 'at least'} {shown[0]}"
    return f"{signal.phrase} is {'under' if low is None else 'at least'} {shown[0]}"
