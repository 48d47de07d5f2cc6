"""What a policy does, in a screenful."""

import textwrap
from typing import NamedTuple

import numpy as np

from keras_qlr.control.actions import FACTORS, UNDOES
from keras_qlr.control.policies import Condition, Policy, TablePolicy, describe
from keras_qlr.control.signals import SIGNALS

__all__ = ["KINDS", "Branch", "explain", "summarise"]

KINDS = ("undo", "cut", "keep", "raise")
_KIND_OF = np.where(UNDOES, 0, 2 + np.sign(FACTORS - 1)).astype(int)
_BRANCHES = 8


class Branch(NamedTuple):
    when: Condition
    share: float  # Of all decisions.
    kinds: np.ndarray  # The share of each of `KINDS` among the table's actions here.


def summarise(table: TablePolicy) -> tuple[list[Branch], float]:
    """A shallow tree over the states, and the share of visits whose kind of action it names.

    The tree only splits where no state straddles the edge, so its branches are exact unions of
    states and the share needs no sample of signals.
    """
    visits = np.array(table.visits, float) if any(table.visits) else np.ones(len(table.visits))
    counts = np.eye(len(KINDS))[_KIND_OF[list(table.choices)]] * (visits / visits.sum())[:, None]
    low, high = table.boxes

    def impurity(rows: np.ndarray) -> float:
        total = counts[rows].sum(axis=0)
        return float(total.sum() - (total**2).sum() / max(total.sum(), 1e-12))

    def cuts(when: Condition, rows: np.ndarray) -> list[list[tuple[Condition, np.ndarray]]]:
        found: list[list[tuple[Condition, np.ndarray]]] = []
        for column, name in enumerate(SIGNALS):
            edges = high[rows, column]
            for edge in np.unique(edges[np.isfinite(edges)]).tolist():
                below = edges <= edge
                if not below.all() and (low[rows[~below], column] >= edge).all():
                    least, most = when.get(name, (None, None))
                    found.append(
                        [
                            ({**when, name: (least, edge)}, rows[below]),
                            ({**when, name: (edge, most)}, rows[~below]),
                        ]
                    )
        return found

    leaves: list[tuple[Condition, np.ndarray]] = [({}, np.arange(len(visits)))]
    while len(leaves) < _BRANCHES:
        options = [(i, pair) for i, leaf in enumerate(leaves) for pair in cuts(*leaf)]
        if not options:
            break
        i, pair = max(
            options, key=lambda o: impurity(leaves[o[0]][1]) - sum(impurity(r) for _, r in o[1])
        )
        leaves[i : i + 1] = pair
    totals = [(when, counts[rows].sum(axis=0)) for when, rows in leaves]
    branches = [Branch(when, t.sum(), t / t.sum()) for when, t in totals if t.sum()]
    return branches, float(sum(t.max() for _, t in totals))


def explain(policy: Policy) -> str:
    if policy.opening:
        lines = [
            "The first step is measured, and the rate set so that the weights move at speed "
            f"{policy.opening.fresh:g} ({policy.opening.pretrained:g} for a pretrained model)."
        ]
    else:
        lines = ["It starts from the optimizer's own rate."]
    lines[0] += " The rate then warms up and decays linearly, scaled by each decision."
    if isinstance(policy, TablePolicy):
        branches, fidelity = summarise(policy)
        lines += ["", f"It is {policy}. By share of the decisions met in learning:", ""]
        for branch in branches:
            ranked = [k for k in np.argsort(-branch.kinds) if branch.kinds[k] >= 0.15]
            does = ", ".join(f"{KINDS[k]} {branch.kinds[k]:.0%}" for k in ranked)
            lines.append(f"{branch.share:4.0%}  if {describe(branch.when)}: {does}")
        lines += ["", f"A line's first action is the table's in {fidelity:.0%} of those decisions."]
    else:
        lines += ["", "The first rule that holds fires:", "", *str(policy).splitlines()]
    lines += ["", *_origin(policy)]
    wrap = textwrap.TextWrapper(100, subsequent_indent=" " * 6, break_on_hyphens=False).fill
    return "\n".join(line if "    then " in line else wrap(line) for line in lines)


def _origin(policy: Policy) -> list[str]:
    """Provenance is free-form, so this shows what it recognises and assumes nothing."""
    made = policy.provenance
    labels = {
        "command": "Command",
        "tasks": "Learned on",
        "method": "Method",
        "rounds": "Rounds",
        "trials": "Trials",
        "seconds": "Seconds",
        "ratio_to_default": "Loss ratio to the default policy",
        "note": "Note",
    }
    lines = [f"{label}: {made[key]}" for key, label in labels.items() if made.get(key) is not None]
    if isinstance(ratios := made.get("test_loss_ratios"), dict):
        scores = ", ".join(f"{name} {ratio}" for name, ratio in ratios.items())
        lines.append(
            f"Loss ratio to a tuned run on {made.get('test_tasks')} held-out tasks: {scores}"
        )
    # Text from a file must not reach the terminal as control codes.
    printable = ["".join(c if c.isprintable() else " " for c in line[:400]) for line in lines]
    return printable or ["The file does not say how it was made."]
