"""A run's decisions as flat records, and as sentences."""

from typing import Any

import numpy as np

from keras_qlr.control.controller import Controller
from keras_qlr.control.verdict import POLICY, Verdict
from keras_qlr.guards import REASONS
from keras_qlr.observation.reading import Reading
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.conditions import describe
from keras_qlr.policy.policies import Policy, RulePolicy

__all__ = ["Decision", "explain_decision", "record_decision"]

Decision = dict[str, Any]


def record_decision(
    controller: Controller, reading: Reading, verdict: Verdict, epoch: int, rate_before: float
) -> Decision:
    """The first run's check as plain values, with None for what is missing or not finite."""
    cause = verdict.cause[0]
    decision = {
        "epoch": epoch,
        "step": controller.clock.steps,
        "cause": cause,
        "state": None,
        "action": None,
        "factor": float(verdict.factor[0]),
        "undone": bool(verdict.undo[0]),
        "rate_before": rate_before,
        "rate": rate_before if controller.clock.finished else float(controller.rate()[0]),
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


def explain_decision(decision: Decision, policy: Policy) -> str | None:
    """One line on what changed and why, or None if nothing did."""
    changes = ["went back to the last good weights"] * decision["undone"]
    if decision["factor"] != 1:
        factor = float(f"{decision['factor']:.2g}")
        verb = "raised" if decision["factor"] > 1 else "cut"
        changes.append(f"{verb} the learning rate x{factor:g}, to {decision['rate']:.2g}")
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
