"""What the controller tells a driver at a check."""

from dataclasses import dataclass

import numpy as np

__all__ = ["POLICY", "Verdict"]

POLICY = "policy"  # The cause of a run for which the policy decided.


@dataclass
class Verdict:
    """What the driver must do: `save` these runs to their snapshots, and `undo` those to theirs."""

    save: np.ndarray
    undo: np.ndarray
    starts_over: np.ndarray  # Of those undone, the runs that first get their first snapshots back.
    cause: np.ndarray  # "none", "policy" or one of the guards' causes.
    factor: np.ndarray
    signals: np.ndarray | None  # These three are None between decisions.
    state: np.ndarray | None
    action: np.ndarray | None
