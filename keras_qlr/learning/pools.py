"""Hand-written rules: where learning starts, and what a rule search draws from."""

import numpy as np

from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.conditions import Condition
from keras_qlr.policy.policies import Rule, RulePolicy
from keras_qlr.policy.settings import NO_OPENING

__all__ = ["HAND_WRITTEN", "LOSS_ONLY_START", "START", "random_pool"]

_NEW: Condition = {"pretrained": (None, 0.5)}
# Early on, with steps that have not shrunk and a rate that SGD's limit has not held down.
_EARLY: Condition = {"steps": (None, 24), "slowdown": (0.25, None), "sgd_rate": (None, 0.1)}
# The loss falls, and the inner layers are neither dying nor only just waking.
_HEALTHY: Condition = {**_NEW, "loss_change": (None, 0), "slowdown": (0.12, 4), "steps": (48, None)}
# A shallow network has no cliff nearby, and its loss jumps about harmlessly.
_SHALLOW: Condition = {"depth": (None, 6), "loss_change": (None, 0), "progress": (0.03, None)}
# A deep one, in the first part of a run that is far from solved and has not been cut deeply.
_OVERHEATING: Condition = {
    "depth": (6, None),
    "steps": (48, None),
    "progress": (None, 0.6),
    "loss_left": (0.03, None),
    "gain": (0.2, None),
}

START = RulePolicy(
    [
        Rule({"val_excess": (0.2, None), "val_gap": (0.25, None)}, "undo and x0.5"),
        Rule({**_OVERHEATING, "scaled_change": (0.7, None)}, "x0.3"),
        Rule({"speed": (6, None), "gain": (0.08, None)}, "x0.3"),
        Rule({"speed": (3, None), "depth": (3, None), "batch_norm": (None, 0.01)}, "x0.6"),
        Rule({**_EARLY, **_NEW, "speed": (None, 0.33)}, "x3"),
        Rule({**_EARLY, "speed": (None, 0.02)}, "x3"),
        Rule({**_HEALTHY, "cosine": (0.45, None), "speed": (None, 0.5)}, "x1.7"),
        Rule({**_SHALLOW, "cosine": (0.6, None), "speed": (None, 1.1)}, "x1.7"),
    ]
)

_CLIMBING: Condition = {"progress": (None, 0.3), "gain": (None, 3000)}
_FLAT: Condition = {"loss_left": (0.9, None), "loss_change": (-0.05, 0.05), "steps": (12, None)}
_SLOW: Condition = {"loss_left": (0.6, None), "loss_change": (-0.2, 0.05), "steps": (6, None)}
_STILL: Condition = {"loss_change": (-0.02, 0.02), "steps": (12, None)}
_FROM_FAR_BELOW: Condition = {"gain": (100, 3000), "progress": (None, 0.45)}
_JUMPED: Condition = {"scaled_change": (0.7, None), "steps": (24, None), "loss_left": (0.03, None)}

# Without an opening, the warm-up is a search for the rate: it climbs until the loss falls fast.
LOSS_ONLY_START = RulePolicy(
    [
        START.rules[0],
        Rule({"loss_left": (1.2, None), "steps": (6, None)}, "undo and x0.1"),
        Rule({**_JUMPED, "progress": (None, 0.6)}, "x0.3"),
        Rule({**_CLIMBING, **_FLAT, "gain": (None, 20)}, "x10"),
        Rule({**_CLIMBING, **_SLOW, **_STILL, "gain": (None, 20)}, "x10"),
        Rule({**_CLIMBING, **_SLOW}, "x3"),
        Rule({**_FROM_FAR_BELOW, "loss_change": (-0.4, -0.01), "loss_left": (0.3, None)}, "x1.7"),
        Rule({"loss_change": (-0.2, -0.01), "gain": (8, None), "progress": (None, 0.45)}, "x1.7"),
        Rule({**_CLIMBING, "loss_change": (-0.2, -0.02), "loss_trend": (None, -0.04)}, "x1.7"),
    ],
    {**NO_OPENING, "trial.unmoved": 0.3, "trial.windows": 3, "trial.rest": 1},
)

# A rule fires at every decision at which it holds, so most raises and cuts name where they end.
HAND_WRITTEN = (
    *(
        Rule({"val_excess": (excess, None)}, action)
        for excess in (0.005, 0.02, 0.05, 0.2)
        for action in ("x0.6", "x0.3", "undo and x0.5")
    ),
    Rule({"val_excess": (0.05, None)}, "undo and x0.1"),
    *(Rule({"stale_epochs": (n, None)}, a) for n in (3, 5) for a in ("x0.6", "undo and x0.5")),
    *(Rule({"val_gap": (gap, None)}, "x0.6") for gap in (0.1, 0.25, 1)),
    *(Rule({"val_trend": (t, None), "warm_up": (1, None)}, "x0.6") for t in (-0.02, 0.005)),
    *(Rule({"val_change": (None, -fall)}, "keep") for fall in (0.02, 0.1)),
    *(Rule({"loss_change": (rise, None), "steps": (24, None)}, "x0.6") for rise in (0.02, 0.2)),
    Rule({"loss_change": (0.5, None), "steps": (24, None)}, "undo and x0.5"),
    *(Rule({"loss_left": (None, x), "epochs": (4, None)}, "x0.6") for x in (0.03, 0.1, 0.3)),
    *(Rule({"validated": (None, 0.5), "epochs": (n, None)}, "x0.6") for n in (8, 16, 32)),
    *(Rule({"validated": (None, 0.5), "loss_left": (None, x)}, "x0.6") for x in (0.01, 0.1, 0.3)),
    *(Rule({"cosine": (None, c), "steps": (24, None)}, "x0.6") for c in (-0.15, -0.45)),
    Rule({"idle": (0.5, None), "gain": (0.2, None)}, "x0.6"),
    Rule({"moved": (0.6, None), "loss_change": (0.05, None)}, "undo and x0.5"),
    Rule({"moved": (None, 0.01), "warm_up": (0.5, None)}, "x3"),
    *(
        Rule({**test, "gain": (None, gain)}, "x1.7")
        for gain in (1.3, 4)
        for test in (
            {"warm_up": (None, 0.25)},
            {"progress": (0.45, None)},
            {"progress": (0.7, None)},
            {"planned_steps": (None, 250)},
            {"speed": (None, 0.15)},
            {"cosine": (0.3, None)},
            {"cosine": (0.6, None)},
            {"outward": (0.45, None)},
            {"loss_trend": (None, -0.15)},
            {"val_trend": (None, -0.08)},
            {"cross_entropy": (None, 0.5)},
        )
    ),
    *(
        Rule({**test, "gain": (gain, None)}, "x0.6")
        for gain in (0.2, 0.8)
        for test in ({"warm_up": (1, None)}, {"progress": (0.45, None)}, {"speed": (1.7, None)})
    ),
    *(Rule({"warm_up": (None, share)}, "keep") for share in (0.5, 1)),
    *(Rule({"progress": (p, None)}, "keep") for p in (0.45, 0.8)),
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
