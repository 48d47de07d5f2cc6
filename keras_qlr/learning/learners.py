"""The two learning methods as rounds of work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from keras_qlr.learning.experience import Advantages, advantages
from keras_qlr.learning.pools import HAND_WRITTEN
from keras_qlr.learning.rule_search import RuleSearch
from keras_qlr.learning.runs import Runs
from keras_qlr.learning.settings_search import SettingsSearch, Variations
from keras_qlr.learning.table_fit import fit_table
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS, action_index
from keras_qlr.policy.files import from_json
from keras_qlr.policy.policies import Policy, RulePolicy

__all__ = ["Learner", "RoundTasks", "RuleLearner", "TableLearner"]

_MOST_SAMPLES = 500_000
_GENERATION = 48


class RoundTasks(Protocol):
    """One round's learning tasks."""

    def practise(self, policy: Policy, search: SettingsSearch) -> list[Runs | Variations]:
        """Runs that explore around the policy, and some under the search's settings."""
        ...

    def score(self, policies: Sequence[Policy]) -> np.ndarray:
        """Each policy's mean regret."""
        ...


class Learner(Protocol):
    def round(self, tasks: RoundTasks, rng: np.random.Generator) -> list[Policy]:
        """Learn from one round's tasks, and propose policies."""
        ...

    def state(self) -> dict[str, Any]:
        """All that later rounds depend on, as arrays and strings."""
        ...

    def restore(self, state: dict[str, Any]) -> None: ...


class TableLearner:
    """Q-learning. Each round explores around the newest table and refits it on recent samples,
    and takes one step of the search over the settings.

    Keeping earlier rounds' samples averages over the policies that gave them, which damps the
    oscillation that policy iteration shows when states hide part of the situation.
    """

    def __init__(
        self,
        start: Policy,
        signals: Sequence[str],
        trace_decay: float,
        spreads: Mapping[str, float],
    ) -> None:
        self.start = self.policy = start
        self.signals, self.trace_decay = signals, trace_decay
        none = np.zeros(0, int)
        self.samples = Advantages(np.zeros((0, len(SIGNALS)), "float32"), none, none, np.zeros(0))
        self.settings = SettingsSearch(start.settings, spreads)

    def round(self, tasks: RoundTasks, rng: np.random.Generator) -> list[Policy]:
        results = tasks.practise(self.policy, self.settings)
        explored = [runs for runs in results if isinstance(runs, Runs)]
        new = advantages(explored, self.policy, self.trace_decay)
        joined = zip(self.samples, new, strict=True)
        self.samples = Advantages(*(np.concatenate(parts)[-_MOST_SAMPLES:] for parts in joined))
        if variations := [runs for runs in results if isinstance(runs, Variations)]:
            self.settings.tell(variations, rng)
        table = fit_table(self.samples, self.start, self.signals)
        self.policy = replace(table, settings=self.settings.settings())
        return [self.policy]

    def state(self) -> dict[str, Any]:
        names = {"signal_names": list(SIGNALS), "action_names": ACTIONS}
        arrays = self.samples._asdict() | self.settings.state()
        return {"policy": self.policy.to_json(), **names, **arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self.policy = from_json(str(state["policy"]))
        self.settings.restore(state)
        # By name, so that signals and actions can be added. An unmeasured signal is 0.
        signals = np.zeros((len(state["signals"]), len(SIGNALS)), "float32")
        signals[:, [list(SIGNALS).index(name) for name in state["signal_names"]]] = state["signals"]
        actions = np.array([action_index(name) for name in state["action_names"]])
        taken, greedy = actions[state["action"]], actions[state["greedy"]]
        self.samples = Advantages(signals, taken, greedy, state["advantage"])


class RuleLearner:
    """Cross-entropy search. Each round is a generation, scored on that round's tasks."""

    def __init__(self, start: RulePolicy, spreads: Mapping[str, float]) -> None:
        self.search = RuleSearch(HAND_WRITTEN, start, 0.15, smoothing=0.4, spreads=spreads)

    def round(self, tasks: RoundTasks, rng: np.random.Generator) -> list[Policy]:
        candidates = self.search.ask(_GENERATION, rng)
        elite = self.search.tell(tasks.score(candidates))
        return [candidates[elite[0]], self.search.likeliest()]

    def state(self) -> dict[str, Any]:
        optimiser = self.search.optimiser
        odds = {f"odds{i}": q for i, q in enumerate(optimiser.choices)}
        return {"bits": optimiser.bits, **odds, **self.search.settings.state()}

    def restore(self, state: dict[str, Any]) -> None:
        optimiser = self.search.optimiser
        self.search.settings.restore(state)
        optimiser.bits = state["bits"]
        optimiser.choices = [state[f"odds{i}"] for i in range(len(optimiser.choices))]
