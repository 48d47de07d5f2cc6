"""Rule lists, with their settings, as samples of the cross-entropy method."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_qlr.learning.cross_entropy import CrossEntropy, Sample
from keras_qlr.learning.settings_search import MIX_SPREADS, SettingsSearch
from keras_qlr.policy.policies import Rule, RulePolicy

__all__ = ["RuleSearch", "changed_settings", "prune"]

_SLOTS = 10
_LIKELY = 0.1  # The probability from which a rule is worth showing.


class RuleSearch:
    """Ten slots in priority order, each empty or holding a rule of `pool`, and a Gaussian over the
    settings in `spreads`.

    The first distribution leans toward `start`: its rules sit in the last slots, so that new ones
    can take priority over them. The first `settling` generations vary only the settings, as a rule
    that mends a wrong opening would otherwise hide it.
    """

    def __init__(
        self,
        pool: Sequence[Rule],
        start: RulePolicy,
        elite_fraction: float = 0.1,
        smoothing: float = 0.6,
        spreads: Mapping[str, float] = MIX_SPREADS,
        settling: int = 0,
    ) -> None:
        self.start, self.settling = start, settling
        self.pool = [*pool, *(rule for rule in start.rules if rule not in pool)]
        filled = np.full(_SLOTS, 0.3 if start.rules else 0.45)
        odds = np.full((_SLOTS, len(self.pool)), 1 / len(self.pool))
        for slot, rule in enumerate(start.rules[:_SLOTS], max(_SLOTS - len(start.rules), 0)):
            filled[slot] = 0.9
            odds[slot, self.pool.index(rule)] += 9
        self.optimiser = CrossEntropy(filled, list(odds), elite_fraction, smoothing, decay=0.98)
        self.settings = SettingsSearch(start.settings, spreads)

    def ask(self, candidates: int, rng: np.random.Generator) -> list[RulePolicy]:
        self._sample = (
            self._mode(candidates) if self.settling else self.optimiser.ask(candidates, rng)
        )
        self._deviations = self.settings.ask(candidates, rng)
        return [self._policy(*row) for row in zip(*self._sample, self._deviations, strict=True)]

    def tell(self, scores: np.ndarray) -> np.ndarray:
        """Learn from the scores of the last `ask`. Returns the elite's indices, best first."""
        if self.settling:
            self.settling, elite = self.settling - 1, self.optimiser.elite(scores)
        else:
            elite = self.optimiser.tell(self._sample, scores, used=self._sample.bits)
        if len(elite):
            self.settings.move_to(self._deviations[elite])
        return elite

    def likeliest(self) -> RulePolicy:
        """The mode of the distribution, which owes nothing to one lucky run."""
        bits, choices = self._mode(1)
        return self._policy(bits[0], choices[0], 0)

    def distribution(self) -> dict[str, Any]:
        """The probabilities of the slots and of the likely rules, and the mean settings."""
        bits, means = self.optimiser.bits, self.settings.settings()
        held = 1 - (1 - bits[:, None] * np.array(self.optimiser.choices)).prod(axis=0)
        rules = zip(map(str, self.pool), held.tolist(), strict=True)
        return {
            "slot_probabilities": bits.tolist(),
            "rule_probabilities": {rule: chance for rule, chance in rules if chance >= _LIKELY},
            "settings": {name: means[name] for name in self.settings.names},
        }

    def _mode(self, copies: int) -> Sample:
        choices = [q.argmax() for q in self.optimiser.choices]
        return Sample(*(np.tile(row, (copies, 1)) for row in (self.optimiser.bits > 0.5, choices)))

    def _policy(
        self, bits: np.ndarray, choices: np.ndarray, deviation: np.ndarray | float
    ) -> RulePolicy:
        rules = [self.pool[i] for i in dict.fromkeys(choices[bits])]
        return RulePolicy(rules, self.settings.settings(deviation))


def changed_settings(policy: RulePolicy, usual: Mapping[str, float]) -> list[str]:
    return [name for name, value in policy.settings.items() if value != usual[name]]


def prune(
    policy: RulePolicy,
    score: Callable[[list[RulePolicy]], np.ndarray],
    usual: Mapping[str, float] | None = None,
    spared: Sequence[Rule] = (),
    tolerance: float = 0.002,
) -> RulePolicy:
    """Drop the rules that never fire or do not help, and put such settings back to `usual`.

    `score` rates policies on the same runs. The rules in `spared` stay.
    """
    settings = usual or policy.settings
    parts = [*(r for r in policy.rules if r not in spared), *changed_settings(policy, settings)]

    def without(indices: Sequence[int] | np.ndarray) -> RulePolicy:
        dropped = [parts[i] for i in indices]
        reset = {name: settings[name] for name in dropped if isinstance(name, str)}
        return RulePolicy(
            [r for r in policy.rules if r not in dropped], {**policy.settings, **reset}
        )

    if not parts:
        return policy
    # Two rules may stand in for each other, so the least useful go one by one, cumulatively.
    order = np.argsort(score([without([i]) for i in range(len(parts))]), kind="stable")
    shorter = [without(order[:dropped]) for dropped in range(len(parts) + 1)]
    scores = score(shorter)
    return shorter[np.flatnonzero(scores <= scores.min() + tolerance)[-1]]
