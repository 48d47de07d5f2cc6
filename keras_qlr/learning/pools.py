"""Hand-written rules: where learning starts, and what a rule search draws from."""

import numpy as np

from keras_qlr.control.actions import ACTIONS
from keras_qlr.control.policies import Rule, RulePolicy
from keras_qlr.control.signals import SIGNALS

__all__ = ["HAND_WRITTEN", "LOSS_ONLY_START", "START", "random_pool"]

START = RulePolicy(
    [
        Rule({"val_excess": (0.2, None)}, "undo and x0.5"),
        Rule({"val_excess": (0.02, None)}, "x0.6"),
        Rule({"validated": (None, 0.5), "epochs": (8, None), "loss_left": (None, 0.1)}, "x0.6"),
        Rule({"cosine": (0.45, None), "speed": (None, 0.5), "gain": (None, 20)}, "x1.7"),
        Rule({"cosine": (None, -0.45), "steps": (24, None)}, "x0.6"),
    ]
)

LOSS_ONLY_START = RulePolicy(
    [
        Rule({"val_excess": (0.2, None)}, "undo and x0.5"),
        Rule({"val_excess": (0.02, None)}, "x0.6"),
        Rule({"loss_left": (1.2, None)}, "undo and x0.1"),
        Rule({"loss_left": (0.6, None), "progress": (None, 0.3), "gain": (None, 100)}, "x3"),
    ],
    opening=None,
)

HAND_WRITTEN = (
    *(
        Rule({"val_excess": (excess, None)}, action)
        for excess in (0, 0.02, 0.05, 0.2)
        for action in ("x0.6", "x0.3", "undo and x0.5", "undo and x0.1")
    ),
    *(Rule({"stale_epochs": (n, None)}, a) for n in (3, 5) for a in ("x0.3", "undo and x0.5")),
    *(Rule({"val_gap": (gap, None)}, "x0.6") for gap in (0.25, 1)),
    *(Rule({"val_change": (None, -fall)}, a) for fall in (0.02, 0.1) for a in ("keep", "x1.7")),
    *(Rule({"loss_change": (rise, None)}, "x0.6") for rise in (0, 0.1)),
    Rule({"loss_change": (0.5, None)}, "undo and x0.5"),
    Rule({"loss_change": (-0.02, None), "progress": (0.3, None)}, "x0.6"),
    *(Rule({"loss_left": (None, x), "epochs": (4, None)}, "x0.3") for x in (0.03, 0.1, 0.3)),
    *(Rule({"validated": (None, 0.5), "epochs": (n, None)}, "x0.3") for n in (8, 16)),
    *(Rule({"validated": (None, 0.5), "loss_left": (None, x)}, "x0.6") for x in (0.03, 0.3)),
    *(Rule({"moved": (None, m), "stale_epochs": (None, 1)}, "x1.7") for m in (0.03, 0.1)),
    Rule({"planned_steps": (None, 250), "speed": (None, 0.75)}, "x1.7"),
    Rule({"outward": (0.45, None), "gain": (None, 20)}, "x1.7"),
    Rule({"moved": (0.6, None), "loss_change": (0.05, None)}, "undo and x0.5"),
    Rule({"moved": (None, 0.01)}, "x10"),
    Rule({"moved": (None, 0.03), "progress": (None, 0.3)}, "x3"),
    Rule({"moved": (0.3, None)}, "x0.6"),
    *(Rule({"speed": (None, s), "progress": (None, 0.3)}, "x1.7") for s in (0.1, 0.33, 0.75)),
    *(Rule({"speed": (s, None)}, "x0.6") for s in (0.75, 1.7)),
    *(Rule({"cosine": (c, None)}, a) for c in (0.2, 0.5, 0.8, 0.97) for a in ("x1.7", "x3")),
    *(Rule({"cosine": (None, c)}, "x0.6") for c in (-0.1, -0.25)),
    *(Rule({"progress": (None, p)}, a) for p in (0.03, 0.1) for a in ("keep", "x1.7")),
    *(Rule({"progress": (p, None)}, a) for p in (0.45, 0.8) for a in ("keep", "x0.6", "x1.7")),
)


def random_pool(rng: np.random.Generator, size: int = 100) -> list[Rule]:
    """Rules of one or two tests, each against one of a signal's bin edges."""

    def test(name: str) -> tuple[float | None, float | None]:
        edge = float(rng.choice(SIGNALS[name].edges))
        return (edge, None) if rng.random() < 0.5 else (None, edge)

    def rule() -> Rule:
        names = rng.choice(list(SIGNALS), rng.integers(1, 3), replace=False)
        return Rule({str(name): test(name) for name in names}, str(rng.choice(ACTIONS)))

    return [rule() for _ in range(size)]
