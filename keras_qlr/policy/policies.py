"""Q-tables and rule lists: both map a box of signal values to an action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS, action_index
from keras_qlr.policy.conditions import Condition, check_condition, describe
from keras_qlr.policy.settings import OPENING_SPEEDS, complete
from keras_qlr.policy.writing import policy_text
from keras_qlr.storage.files import replacing

__all__ = ["Policy", "Rule", "RulePolicy", "TablePolicy"]

_COLUMNS = {name: column for column, name in enumerate(SIGNALS)}


class Policy:
    """Conditions in priority order, each with an action. Where none holds, the rate is kept."""

    conditions: Sequence[Condition]
    choices: Sequence[int]
    settings: Mapping[str, float]
    provenance: dict[str, Any]

    @property
    def has_opening(self) -> bool:
        return any(self.settings[name] for name in OPENING_SPEEDS)

    @cached_property
    def reads_weights(self) -> bool:
        named = (name for condition in self.conditions for name in condition)
        return self.has_opening or any(SIGNALS[name].reads_model for name in named)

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
        with replacing(path) as file:
            file.write(self.to_json().encode())

    def to_json(self) -> str:
        return policy_text(self._own_fields(), self.settings, self.provenance)

    def _own_fields(self) -> dict[str, Any]:
        """The fields of the file that depend on the kind of policy."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rule:
    """`Rule({"val_excess": (0.05, None)}, "undo and x0.1")`: a condition and an action's name."""

    when: Condition
    then: str

    def __post_init__(self) -> None:
        check_condition(self.when)
        action_index(self.then)

    def __str__(self) -> str:
        return f"if {describe(self.when)}, then {self.then}"


@dataclass
class RulePolicy(Policy):
    """Rules in priority order: the first that holds fires. `RulePolicy(())` always keeps.

    `settings` need only name those that differ from their defaults.
    """

    rules: Sequence[Rule]
    settings: Mapping[str, float] = field(default_factory=dict, repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.rules, self.settings = tuple(self.rules), complete(self.settings)
        self.conditions = [rule.when for rule in self.rules]
        self.choices = [action_index(rule.then) for rule in self.rules]

    def _own_fields(self) -> dict[str, Any]:
        return {"kind": "rules", "rules": [{"when": r.when, "then": r.then} for r in self.rules]}

    def __str__(self) -> str:
        lines = [f"{i}. {rule}" for i, rule in enumerate(self.rules, 1)]
        return "\n".join([*lines, "otherwise keep" if lines else "always keep"])


@dataclass
class TablePolicy(Policy):
    """A Q-table: a row of action values for each discrete state, in the order of `actions`.

    `visits` counts the decisions that fell in each state while the table was learned.
    """

    conditions: Sequence[Condition] = field(repr=False)
    values: Sequence[Sequence[float]] = field(repr=False)
    visits: Sequence[int] = field(repr=False)
    settings: Mapping[str, float] = field(default_factory=dict, repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    actions: Sequence[str] = field(default=ACTIONS, repr=False)

    def __post_init__(self) -> None:
        self.actions, self.settings = tuple(self.actions), complete(self.settings)
        if not self.actions or len(set(self.actions)) < len(self.actions):
            raise ValueError("actions: needs at least one, and none twice")
        for i, row in enumerate(self.values):
            if len(row) != len(self.actions):
                raise ValueError(
                    f"states[{i}].values: needs {len(self.actions)} numbers, got {len(row)}"
                )
        self.columns = [action_index(name) for name in self.actions]  # Their places in `ACTIONS`.
        self.choices = [self.columns[np.argmax(row)] for row in self.values]

    def _own_fields(self) -> dict[str, Any]:
        rows = zip(self.conditions, self.values, self.visits, strict=True)
        states = [{"when": when, "values": values, "visits": n} for when, values, n in rows]
        return {"kind": "table", "actions": self.actions, "states": states}

    def __str__(self) -> str:
        return f"a Q-table of {len(self.conditions)} states and {len(self.actions)} actions"
