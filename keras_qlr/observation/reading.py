"""What a driver measures for a check."""

from dataclasses import dataclass

import numpy as np

__all__ = ["Reading"]


@dataclass
class Reading:
    """What was measured since the last check. Arrays have the runs on their first axis."""

    steps: int
    epoch_end: bool
    loss: np.ndarray | None  # Mean training loss; None if the model reports none in mid-epoch.
    validation: np.ndarray | None = None  # Lower is better.
    sample: np.ndarray | None = None
