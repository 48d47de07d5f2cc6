"""What a driver and the controller tell each other at a check."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

__all__ = ["Cause", "Reading", "Verdict"]


class Cause(IntEnum):
    """Why a run's rate changed at a check."""

    NONE = 0
    POLICY = 1
    CALIBRATION = 2
    NOT_FINITE = 3
    LOSS_SOARED = 4
    LOSS_SHIFTED = 5
    BEST_WAS_EARLIER = 6
    RAISED_TOO_FAR = 7
    LURCHED = 8


@dataclass
class Reading:
    """What was measured since the last check. Arrays have the runs on their first axis."""

    steps: int
    epoch_end: bool
    loss: np.ndarray | None  # Mean training loss; None if the model reports none in mid-epoch.
    validation: np.ndarray | None = None  # Lower is better.
    sample: np.ndarray | None = None


@dataclass
class Verdict:
    """What the driver must do: `save` these runs to their snapshots, and `undo` those to theirs."""

    save: np.ndarray
    undo: np.ndarray
    cause: np.ndarray
    factor: np.ndarray
    signals: np.ndarray | None  # These three are None between decisions.
    state: np.ndarray | None
    action: np.ndarray | None
