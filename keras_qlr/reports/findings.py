"""What a search has found, in the monitor's own unit and direction."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t as student

from keras_qlr.learning.rule_search import changed_settings
from keras_qlr.policy.policies import RulePolicy
from keras_qlr.policy.settings import SETTINGS

__all__ = ["Comparison", "describe_rules", "generation_line"]


class Comparison(NamedTuple):
    """Found rules against the default policy, on paired runs."""

    monitor: str
    runs: int
    found: float
    default: float
    low: float  # One more run's difference falls from here to `high`, 19 times in 20.
    high: float

    @classmethod
    def of(cls, monitor: str, default: np.ndarray, found: np.ndarray) -> Comparison:
        """From two runs or more of each."""
        gaps, runs = found - default, len(found)
        reach = student.ppf(0.975, runs - 1) * gaps.std(ddof=1) * math.sqrt(1 + 1 / runs)
        figures = found.mean(), default.mean(), gaps.mean() - reach, gaps.mean() + reach
        return cls(monitor, runs, *map(float, figures))

    def __str__(self) -> str:
        return (
            f"Over {self.runs} fresh runs, {self.monitor} was {self.found:.4g} with these and "
            f"{self.default:.4g} with the default policy. In one run, expect a difference from "
            f"{self.low:+.2g} to {self.high:+.2g} (95%)."
        )


def describe_rules(policy: RulePolicy, usual: Mapping[str, float]) -> str:
    """The settings that differ from `usual`, and then the rules."""
    changes = [
        f"{name}: {usual[name]:g} -> {policy.settings[name]:g} ({SETTINGS[name].meaning})"
        for name in changed_settings(policy, usual)
    ]
    return "\n".join([*changes, str(policy)])


def generation_line(number: int, line: Mapping[str, Any]) -> str:
    """For an entry of a search's `history`."""
    return (
        f"Generation {number}, after {line['trials']} trials: {line['monitor']} was "
        f"{line['elite']:.4g} for the best few, and {line['default']:.4g} for the default policy"
    )
