"""What a policy can do at a decision."""

import numpy as np

__all__ = ["ACTIONS", "FACTORS", "KEEP", "UNDOES", "action_index"]

# Name: (factor on the base rate, whether the run first returns to its snapshot).
_EFFECTS = {
    "keep": (1.0, False),
    "x0.1": (0.1, False),
    "x0.3": (0.3, False),
    "x0.6": (0.6, False),
    "x1.7": (1.7, False),
    "x3": (3.0, False),
    "x10": (10.0, False),
    "undo and x0.1": (0.1, True),
    "undo and x0.5": (0.5, True),
}
ACTIONS = tuple(_EFFECTS)
FACTORS = np.array([factor for factor, _ in _EFFECTS.values()])
UNDOES = np.array([undo for _, undo in _EFFECTS.values()])
KEEP = 0  # First, so that a tie between action values keeps the rate.


def action_index(name: str) -> int:
    if name not in ACTIONS:
        raise ValueError(f"unknown action {name!r}; the actions are {', '.join(ACTIONS)}")
    return ACTIONS.index(name)
