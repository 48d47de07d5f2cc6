"""What a driver measures for a check."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

__all__ = ["Reading", "Validation"]


class Validation(NamedTuple):
    """An epoch's validation results. The last two are against the snapshot's epoch."""

    monitored: np.ndarray  # Lower is better.
    loss: np.ndarray
    rows: float = math.inf
    other_metric_gained: bool = False
    comparable: bool = True  # False if the user's code has set a variable since.


@dataclass
class Reading:
    """What was measured since the last check. Arrays have the runs on their first axis."""

    steps: int
    epoch_end: bool
    loss: np.ndarray | None  # Mean training loss; None if the model reports none in mid-epoch.
    validation: Validation | None = None
    sample: np.ndarray | None = None
    watched: np.ndarray | None = None  # What early stopping reads, with lower being better.
    step_rows: float = math.inf  # The training rows of a step; infinite if they are not counted.
    finite: bool = True  # False if the driver has seen weights that are not.
