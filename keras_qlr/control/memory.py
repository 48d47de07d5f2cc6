"""All that the controller remembers of each run."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from keras_qlr.control.signals import loss_zero

__all__ = ["Memory"]

_CALIBRATION_CHECKS = 8


@dataclass
class Memory:
    """Arrays with the runs on their first axis. NaN stands for "not seen yet"."""

    base: np.ndarray
    target: np.ndarray  # The opening's speed; 0 for a policy without an opening.
    anchor: np.ndarray  # The base that the opening settled on.
    ceiling: np.ndarray  # On the policy's raises, since the loss last jumped.
    cooling: np.ndarray  # The part of the envelope that answers early stopping.
    calibrations_left: np.ndarray
    evenness: np.ndarray
    last_factor: np.ndarray
    strikes: np.ndarray  # Diverged checks in a row.
    failures: np.ndarray  # Non-finite checks since the last epoch that had none.
    failed_epoch: np.ndarray
    highest: np.ndarray  # Of the training losses in the opening.
    lowest: np.ndarray
    level: np.ndarray  # The recent training loss that a jump is measured from.
    window_steps: np.ndarray
    window_loss: np.ndarray  # Sums over the window's steps.
    window_envelope: np.ndarray
    last_loss: np.ndarray  # Of the last window.
    slow_loss: np.ndarray
    saved_loss: np.ndarray
    val: np.ndarray
    last_val: np.ndarray  # At the last decision.
    slow_val: np.ndarray
    best_val: np.ndarray
    last_best: np.ndarray
    best_epoch: np.ndarray
    to_beat: np.ndarray  # These two are early stopping's own count.
    waited: np.ndarray
    first_sample: np.ndarray
    checked_sample: np.ndarray
    last_sample: np.ndarray  # At the last decision.
    saved_sample: np.ndarray
    last_move: np.ndarray  # Over the last window.
    last_steps: np.ndarray
    saved_move: np.ndarray  # The one that led to the snapshot.

    @classmethod
    def fresh(cls, rate: np.ndarray, target: np.ndarray, sample: np.ndarray | None) -> "Memory":
        """Before the first step."""
        runs = len(rate)
        known: dict[str, Any] = {
            **dict.fromkeys(("strikes", "failures", "evenness", "best_epoch", "waited"), 0),
            **dict.fromkeys(("window_steps", "window_loss", "window_envelope"), 0),
            **dict.fromkeys(("last_factor", "last_steps", "cooling"), 1),
            "base": rate,
            "anchor": rate,
            "target": target,
            "ceiling": np.inf,
            "calibrations_left": _CALIBRATION_CHECKS * (target > 0),
        }
        m = cls(**{f.name: np.full(runs, known.get(f.name, np.nan), float) for f in fields(cls)})
        sample = np.zeros((runs, 0)) if sample is None else sample.astype(float)
        m.first_sample = m.checked_sample = m.last_sample = m.saved_sample = sample
        m.last_move = m.saved_move = np.zeros_like(sample)
        return m

    @property
    def zero(self) -> np.ndarray:
        """The level from which training losses are measured."""
        return loss_zero(self.lowest, self.highest)
