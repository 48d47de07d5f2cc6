"""The two learning methods as rounds of work."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from keras_qlr.control.policies import Policy, RulePolicy
from keras_qlr.control.policy_file import from_json, to_json
from keras_qlr.learning.experience import Advantages, advantages
from keras_qlr.learning.pools import HAND_WRITTEN
from keras_qlr.learning.rule_search import RuleSearch
from keras_qlr.learning.runs import Runs
from keras_qlr.learning.table_fit import fit_table

__all__ = ["Arena", "Learner", "RuleLearner", "TableLearner"]

_MOST_SAMPLES = 500_000
_GENERATION = 48


class Arena(Protocol):
    """One round's learning tasks."""

    def explore(self, policy: Policy) -> list[Runs]: ...

    def score(self, policies: Sequence[Policy]) -> np.ndarray:
        """Each policy's mean log loss."""
        ...


class Learner(Protocol):
    def round(self, arena: Arena, rng: np.random.Generator) -> list[Policy]:
        """Learn from one round's tasks, and propose policies."""
        ...

    def state(self) -> dict[str, Any]:
        """All that later rounds depend on, as arrays and strings."""
        ...

    def restore(self, state: dict[str, Any]) -> None: ...


class TableLearner:
    """Q-learning. Each round explores around the newest table and refits it on recent samples.

    Keeping earlier rounds' samples averages over the policies that gave them, which damps the
    oscillation that policy iteration shows when states hide part of the situation.
    """

    def __init__(self, start: Policy, signals: Sequence[str], trace_decay: float) -> None:
        self.start = self.policy = start
        self.signals, self.trace_decay = signals, trace_decay
        self.samples: Advantages | None = None

    def round(self, arena: Arena, rng: np.random.Generator) -> list[Policy]:
        new = advantages(arena.explore(self.policy), self.policy, self.trace_decay)
        joined = zip(*([self.samples] if self.samples else []), new, strict=True)
        self.samples = Advantages(*(np.concatenate(parts)[-_MOST_SAMPLES:] for parts in joined))
        self.policy = fit_table(self.samples, self.start, self.signals)
        return [self.policy]

    def state(self) -> dict[str, Any]:
        assert self.samples
        return {"policy": to_json(self.policy), **self.samples._asdict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.policy = from_json(str(state["policy"]))
        self.samples = Advantages(*(state[name] for name in Advantages._fields))


class RuleLearner:
    """Cross-entropy search. Each round is a generation, scored on that round's tasks."""

    def __init__(self, start: RulePolicy) -> None:
        self.search = RuleSearch(HAND_WRITTEN, start, elite_fraction=0.15)

    def round(self, arena: Arena, rng: np.random.Generator) -> list[Policy]:
        candidates = self.search.ask(_GENERATION, rng)
        elite = self.search.tell(arena.score(candidates))
        return [candidates[elite[0]], self.search.likeliest()]

    def state(self) -> dict[str, Any]:
        optimiser = self.search.optimiser
        return {"bits": optimiser.bits, **{f"odds{i}": q for i, q in enumerate(optimiser.choices)}}

    def restore(self, state: dict[str, Any]) -> None:
        optimiser = self.search.optimiser
        optimiser.bits = state["bits"]
        optimiser.choices = [state[f"odds{i}"] for i in range(len(optimiser.choices))]
