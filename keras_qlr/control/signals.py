"""What a policy can see. Only `sgd_rate` depends on the loss's unit or on the absolute rate."""

from dataclasses import dataclass

import numpy as np

__all__ = ["LOSS_SIGNALS", "SIGNALS", "Signal", "loss_zero", "relative_change"]


@dataclass(frozen=True)
class Signal:
    phrase: str
    style: str  # How a value reads: "number", "percent" or "flag".
    edges: tuple[float, ...]  # Where learners may cut the signal into bins.
    reads_model: bool = False  # Whether it needs more than the losses and the time.


_CHANGES = (-0.4, -0.2, -0.1, -0.05, -0.02, -0.01, 0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_TRENDS = (-0.6, -0.4, -0.25, -0.15, -0.08, -0.04, -0.02, -0.005, 0.005, 0.03, 0.1)
_HALF_DECADES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)

SIGNALS = {
    "progress": Signal("progress", "percent", (0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8)),
    "warm_up": Signal("the share of the warm-up done", "percent", (0.1, 0.25, 0.5, 1, 2)),
    "steps": Signal("the step count", "number", (6, 12, 24, 48, 100, 200, 400, 800)),
    "epochs": Signal("the epoch count", "number", (1, 2, 4, 8, 16, 32)),
    "planned_steps": Signal("the run's length in steps", "number", (100, 250, 600, 1500)),
    "planned_epochs": Signal("the run's length in epochs", "number", (3, 6, 12, 25, 50, 100)),
    "epoch_steps": Signal("an epoch's length in steps", "number", (4, 10, 25, 60)),
    "patience": Signal("early stopping's patience", "number", (1, 4, 8)),
    "loss_change": Signal("the training loss's change", "percent", _CHANGES),
    "loss_trend": Signal("the training loss's trend", "percent", _TRENDS),
    "loss_left": Signal(
        "the share of the first loss left", "percent", (*_HALF_DECADES, 0.5, 0.7, 0.9, 1, 1.2)
    ),
    "validated": Signal("validation has run", "flag", (0.5,)),
    "val_change": Signal("the validation loss's change", "percent", _CHANGES),
    "val_trend": Signal("the validation loss's trend", "percent", _TRENDS),
    "val_excess": Signal("validation loss against its best", "percent", _CHANGES),
    "val_gap": Signal(
        "validation loss against training loss", "percent", (-0.3, -0.1, 0.1, 0.25, 0.5, 1, 3)
    ),
    "stale_epochs": Signal("the epoch count since the best", "number", (1, 2, 3, 5, 9)),
    "gain": Signal(
        "the base rate over its start",
        "number",
        (0.01, 0.03, 0.08, 0.2, 0.45, 0.8, 1.3, 2.2, 4, 8, 20, 50),
    ),
    "last_factor": Signal("the last factor", "number", (0.2, 0.8, 1.2, 5)),
    "moved": Signal("the weights' movement", "percent", (*_HALF_DECADES, 0.6, 1.5), True),
    "speed": Signal(
        "the weights' speed",
        "number",
        (0.003, 0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1, 1.7, 3, 6, 15),
        True,
    ),
    "cosine": Signal(
        "agreement with the last move",
        "number",
        (-0.8, -0.6, -0.45, -0.3, -0.15, -0.01, 0.01, 0.15, 0.3, 0.45, 0.6, 0.8, 0.93),
        True,
    ),
    "outward": Signal(
        "agreement with the way so far",
        "number",
        (-0.2, -0.05, 0.05, 0.15, 0.3, 0.45, 0.6, 0.8),
        True,
    ),
    "distance": Signal(
        "the distance from the start", "percent", (0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.2, 2, 4), True
    ),
    "idle": Signal("the share of idle weights", "percent", (0.03, 0.1, 0.2, 0.35, 0.5, 0.7), True),
    "sgd_rate": Signal(
        "SGD's scaled rate", "number", (1e-6, 0.003, 0.03, 0.1, 0.25, 0.6, 1.2), True
    ),
    "evenness": Signal("the evenness of the first step", "number", (0.5, 0.85), True),
    "momentum": Signal("the optimizer's momentum", "number", (0.5,), True),
    "batch_norm": Signal("BatchNormalization's momentum", "number", (0.01, 0.95), True),
    "stale_statistics": Signal(
        "the stale share of its statistics", "percent", (0.003, 0.03, 0.15, 0.5), True
    ),
    "cross_entropy": Signal("the loss is a cross-entropy", "flag", (0.5,), True),
    "pretrained": Signal("the model was pretrained", "flag", (0.5,), True),
    "new_head": Signal("the last layer is new", "flag", (0.5,), True),
}
LOSS_SIGNALS = tuple(name for name, signal in SIGNALS.items() if not signal.reads_model)


def loss_zero(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """The level from which losses are measured, given the range that a run has seen.

    It is 0 for ordinary losses. Where 0 is no plausible floor, because the loss is negative or far
    above it, the level follows the range instead, and a further shift changes nothing.
    """
    spread = highest - lowest
    # From 40 to 1,600 ranges above 0, the height slides from the loss itself down to one range.
    height = np.clip(
        1600 * spread**2 / np.maximum(lowest, 1e-30), spread, np.maximum(lowest, spread)
    )
    return np.where(lowest < 0, lowest - spread, np.maximum(lowest - height, 0))


def relative_change(new: np.ndarray, old: np.ndarray, zero: np.ndarray) -> np.ndarray:
    """(new - old) / (old - zero), within [-1, 1000], and 0 where either value is missing."""
    change = (new - old) / np.maximum(old - zero, 1e-30)
    return np.clip(np.where(np.isnan(change), 0, change), -1, 1000)
