"""What a population's training leaves for a learner."""

from dataclasses import dataclass

import numpy as np

__all__ = ["Runs", "capped", "log_loss", "regrets"]

_ORDINARY_GAP = 0.2


@dataclass
class Runs:
    """Runs that shared a task, initial weights and batch order.

    All but `score` and `final` have shape (decisions, runs, ...). Scores are as `log_loss` gives.
    """

    score: np.ndarray  # Of the weights that each run ended with.
    signals: np.ndarray
    state: np.ndarray
    action: np.ndarray
    chosen: np.ndarray  # Whether the policy decided: not a guard, and the run had not stopped.
    hidden: np.ndarray  # Unseen by the policy: score now, score of the snapshot, log of the rate.
    final: np.ndarray | None = None  # The test loss or the turned metric behind each score.


def capped(loss: np.ndarray, guess_loss: float, cap: float = 1.2) -> np.ndarray:
    """No run counts as worse than `cap` times the loss of guessing, not even a diverged one."""
    worst = guess_loss + (cap - 1) * abs(guess_loss)
    return np.where(np.isfinite(loss), np.minimum(loss, worst), worst)


def log_loss(
    loss: np.ndarray, guess_loss: float, cap: float = 1.2, floor: float = 0.01
) -> np.ndarray:
    """A test loss as a score whose differences are logs of loss ratios. Lower is better.

    A `floor`, as a share of the loss of guessing, keeps solved tasks from dominating. Below zero
    the curve is mirrored.
    """
    floor, loss = max(floor * abs(guess_loss), 1e-30), capped(loss, guess_loss, cap)
    return np.log(floor) + np.sign(loss) * np.log1p(np.abs(loss) / floor)


def regrets(scores: np.ndarray) -> np.ndarray:
    """What learning minimises, from the scores of one task's runs on the last axis.

    It is the gap to the best of them, and counts twice from about 20% on: a ruined run is worth
    many small gains.
    """
    gap = scores - scores.min(axis=-1, keepdims=True)
    return gap + np.maximum(gap - _ORDINARY_GAP, 0)
