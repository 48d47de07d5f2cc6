"""What a policy does, in a screenful."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import FACTORS, UNDOES
from keras_qlr.policy.conditions import describe
from keras_qlr.policy.policies import Policy, TablePolicy
from keras_qlr.policy.settings import OPENING_SPEEDS

__all__ = ["KINDS", "Branch", "explain", "outline", "summarise"]

KINDS = ("undo", "cut", "keep", "raise")
_KIND_OF = np.where(UNDOES, 0, 2 + np.sign(FACTORS - 1)).astype(int)
_BRANCHES = 12
_OTHERWISE = "none of those holds"


class Branch(NamedTuple):
    tests: tuple[str, ...]  # In words, from the root down.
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

    def best_cut(rows: np.ndarray) -> tuple[float, str, float, np.ndarray]:
        """The gain in purity, the signal, the edge, and which of the rows lie below it."""
        cuts = [(0.0, "", 0.0, rows < 0)]
        for column, name in enumerate(SIGNALS):
            edges = high[rows, column]
            for edge in np.unique(edges[np.isfinite(edges)]).tolist():
                below = edges <= edge
                if not below.all() and (low[rows[~below], column] >= edge).all():
                    gain = impurity(rows) - impurity(rows[below]) - impurity(rows[~below])
                    cuts.append((gain, name, edge, below))
        return max(cuts, key=lambda cut: cut[0])

    leaves = _blocks(table)
    while len(leaves) < _BRANCHES:
        cuts = [best_cut(rows) for _, rows in leaves]
        i = int(np.argmax([cut[0] for cut in cuts]))
        (path, rows), (gain, name, edge, below) = leaves[i], cuts[i]
        if gain <= 0:
            break
        leaves[i : i + 1] = [
            ((*path, describe({name: (None, edge)})), rows[below]),
            ((*path, describe({name: (edge, None)})), rows[~below]),
        ]
    totals = [(path or ("always",), counts[rows].sum(axis=0)) for path, rows in leaves]
    branches = [Branch(path, t.sum(), t / t.sum()) for path, t in totals if t.sum()]
    return branches, float(sum(t.max() for _, t in totals))


def _blocks(table: TablePolicy) -> list[tuple[tuple[str, ...], np.ndarray]]:
    """The runs of states that each fill one box, as those cut from one rule do, with its test.

    States that fill all the space are one block, without a test.
    """
    boxes = np.arctan(np.arcsinh(table.boxes))  # Gives every box a finite volume.
    blocks: list[tuple[tuple[str, ...], np.ndarray]] = []
    rest = np.arange(len(table.visits))
    while len(rest) and len(blocks) < _BRANCHES - 1:
        low, high = boxes[:, rest]
        around = (np.maximum.accumulate(high) - np.minimum.accumulate(low)).prod(axis=1)
        filled = np.isclose((high - low).prod(axis=1).cumsum(), around, rtol=1e-9, atol=0)
        rows, rest = np.split(rest, [np.flatnonzero(filled)[-1] + 1])
        bounds = zip(table.boxes[0, rows].min(0), table.boxes[1, rows].max(0), strict=True)
        box = {
            name: (low if np.isfinite(low) else None, high if np.isfinite(high) else None)
            for name, (low, high) in zip(SIGNALS, bounds, strict=True)
            if np.isfinite([low, high]).any()
        }
        blocks.append(((describe(box),) if box else (_OTHERWISE,) * bool(blocks), rows))
    return [*blocks, ((_OTHERWISE,), rest)] if len(rest) else blocks


def outline(branches: Sequence[Branch]) -> Iterator[tuple[str, Branch | None]]:
    """The tree as indented lines, each with its branch if it is a leaf."""
    printed: set[tuple[str, ...]] = set()
    for branch in branches:
        for depth, test in enumerate(branch.tests, 1):
            if branch.tests[:depth] not in printed:
                printed.add(branch.tests[:depth])
                yield (
                    "  " * (depth - 1) + f"if {test}",
                    branch if depth == len(branch.tests) else None,
                )


def explain(policy: Policy) -> str:
    if policy.has_opening:
        fresh, pretrained = (policy.settings[name] for name in OPENING_SPEEDS)
        lines = [
            "The first step is measured, and the rate set so that the weights move at speed "
            f"{fresh:g} ({pretrained:g} for a pretrained model)."
        ]
    else:
        lines = ["It starts from the optimizer's own rate."]
    lines[0] += " The rate then warms up and decays, scaled by each decision."
    if isinstance(policy, TablePolicy):
        branches, fidelity = summarise(policy)
        lines += ["", f"It is {policy}. By share of the decisions met in learning:", ""]
        for text, branch in outline(branches):
            if branch is None:
                lines.append(f"{'':6}{text}")
            else:
                ranked = np.argsort(-branch.kinds)[:2]
                does = ", ".join(
                    f"{KINDS[k]} {branch.kinds[k]:.0%}" for k in ranked if branch.kinds[k]
                )
                lines.append(f"{branch.share:4.0%}  {text}: {does}")
        lines += ["", f"A line's first action is the table's in {fidelity:.0%} of those decisions."]
    else:
        lines += ["", "The first rule that holds fires:", "", *str(policy).splitlines()]
    lines += ["", *_origin(policy)]
    wrap = textwrap.TextWrapper(100, subsequent_indent=" " * 6, break_on_hyphens=False).fill
    return "\n".join(map(wrap, lines))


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
