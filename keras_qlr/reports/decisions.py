"""A run's decisions as flat records, and as sentences."""

from typing import Any, NamedTuple

import numpy as np

from keras_qlr.control.controller import Controller
from keras_qlr.control.verdict import POLICY, Verdict
from keras_qlr.guards import REASONS
from keras_qlr.observation.reading import Reading
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.conditions import describe
from keras_qlr.policy.policies import Policy, RulePolicy

__all__ = ["Decision", "Span", "direction", "explain_decision", "record_decision"]

type Decision = dict[str, Any]
_NOTICED = 0.1  # The least change of a rate's logarithm that is worth a word.


class Span(NamedTuple):
    """What only the driver knows of the steps before a check."""

    epoch: int
    rate: float
    kept: int  # The change in the number of batches that the weights have trained on.
    own_rate: float


def record_decision(
    controller: Controller, reading: Reading, verdict: Verdict, span: Span
) -> Decision:
    """The first run's check as plain values, with None for what is missing or not finite."""
    cause = verdict.cause[0]
    decision = {
        "epoch": span.epoch,
        "step": controller.clock.steps,
        "cause": cause,
        "state": None,
        "action": None,
        "factor": float(verdict.factor[0]),
        "undone": bool(verdict.undo[0]),
        "kept": span.kept,
        "own_rate": span.own_rate,
        "rate_before": span.rate,
        "rate": span.rate if controller.clock.finished else float(controller.rate(False)[0]),
        "loss": _finite(reading.loss),
        "monitored": _finite(reading.validation.monitored if reading.validation else None),
        **dict.fromkeys(SIGNALS),
    }
    if cause == POLICY:
        assert (
            verdict.signals is not None and verdict.state is not None and verdict.action is not None
        )
        decision |= {"state": int(verdict.state[0]), "action": ACTIONS[verdict.action[0]]}
        decision |= zip(SIGNALS, verdict.signals[0].tolist(), strict=True)
    return decision


def _finite(values: np.ndarray | None) -> float | None:
    return float(values[0]) if values is not None and np.isfinite(values[0]) else None


def direction(decision: Decision) -> int:
    """1 for a raise and -1 for a cut that shows in the rate, and 0 for anything else.

    The warm-up can outweigh a cut, and the decay a raise. The opening is neither.
    """
    wanted, seen = np.log([decision["factor"], decision["rate"] / decision["rate_before"]])
    shows = decision["cause"] != "calibration" and wanted * seen > 0
    return int(np.sign(seen)) if shows and min(abs(wanted), abs(seen)) > _NOTICED else 0


def _change_of_rate(decision: Decision) -> str | None:
    before, after = decision["rate_before"], decision["rate"]
    if decision["cause"] == "calibration":
        return f"the warm-up begins at {after:.2g}, in place of your {decision['own_rate']:.2g}"
    if sign := direction(decision):
        verb = "raised" if sign > 0 else "cut"
        return f"{verb} the learning rate from {before:.2g} to {after:.2g}"
    if abs(np.log(decision["factor"])) > _NOTICED and after != before:
        slowed = "decay" if decision["factor"] > 1 else "warm-up"
        return f"slowed the {slowed}, so the learning rate is {after:.2g}"
    return None


def explain_decision(decision: Decision, policy: Policy) -> str | None:
    """One line on what changed and why, or None if nothing did."""
    changes = ["went back to the last good weights"] * decision["undone"]
    if change := _change_of_rate(decision):
        changes.append(change)
    if not changes:
        return None
    if decision["cause"] != POLICY:
        reason = REASONS[decision["cause"]]
    elif isinstance(policy, RulePolicy):
        reason = describe(policy.conditions[decision["state"]])
    else:
        seen = [f"training loss {decision['loss_change']:+.1%}"]
        if decision["validated"]:
            seen.append(f"validation {decision['val_excess']:+.1%} on its best")
        if policy.reads_weights:
            seen.append(f"weights moved {decision['moved']:.1%}")
        reason = f"{', '.join(seen)} (state {decision['state']})"
    when = f"Epoch {decision['epoch'] + 1}, step {decision['step']}"
    return f"{when}: {' and '.join(changes)}: {reason}."
