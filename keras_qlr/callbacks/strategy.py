"""How the policies of a `fit` are chosen. The plain way is one policy from start to end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from keras_qlr.callbacks.fit import Fit
from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.policy.policies import Policy
from keras_qlr.reports.decisions import Decision

__all__ = ["Results", "Strategy"]


@dataclass
class Results:
    """What a callback shows its user, during a `fit` and after it."""

    policy: Policy
    decisions: list[Decision] = field(default_factory=list)


class Strategy:
    """Keeps `results.policy` at the policy that the driver should use next."""

    def __init__(self, fit: Fit, results: Results) -> None:
        self.fit, self.results = fit, results

    def begin(self, epochs: range) -> None:
        """Called before the first step of a `fit` that starts afresh."""

    def resume(self, policy: Policy) -> None:
        """Called instead when a backup made under `policy` is being resumed."""

    def run_epochs(self, left: range) -> range:
        """The epochs of the run that starts now, given those left in the `fit`."""
        return left

    def begin_epoch(self, epoch: int) -> bool:
        """Says whether a new run starts with this epoch."""
        return False

    def end_epoch(self, epoch: int, run: SteeredRun | None, logs: dict[str, Any]) -> None:
        """Called after the run has seen the epoch."""

    def end(self, run: SteeredRun) -> Mapping[str, float]:
        """Called when the `fit` ends. Returns what the model's final weights scored."""
        return run.final_logs
