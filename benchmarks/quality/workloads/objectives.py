"""What a workload minimises, the metric that its user reads, and the loss of guessing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops


@dataclass(frozen=True)
class Objective:
    """The arguments of ``compile``, made anew for each model.

    Attributes:
        metric: Makes a score from 0 to 1 where higher is better, or None.
        guess: From the training and the test targets, each test row's loss for a model that
            ignores its input. Without it, the untrained model's loss stands for guessing.
    """

    loss: Callable[[], Any]
    metric: Callable[[], Any] = lambda: None
    guess: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


def _class_frequencies(known: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    counts = np.bincount(known.ravel(), minlength=unseen.max() + 1) + 1
    return -np.log(counts / counts.sum())[unseen]


def _mean_target(known: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return (unseen - known.mean(axis=0)) ** 2


def _commonest_mask(known: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    mask = np.broadcast_to(known.mean(axis=0) > 0.5, unseen.shape)
    return np.asarray(1 - 2 * (mask * unseen).sum() / (mask.sum() + unseen.sum()))


def dice_score(masks: Any, predicted: Any) -> Any:
    """The overlap of the true masks with the predicted ones, once those are rounded."""
    return 1 - keras.losses.dice(masks, ops.round(predicted))


CLASSES = Objective(
    partial(keras.losses.SparseCategoricalCrossentropy, from_logits=True),
    keras.metrics.SparseCategoricalAccuracy,
    _class_frequencies,
)
YES_OR_NO = Objective(keras.losses.BinaryCrossentropy, keras.metrics.AUC, _class_frequencies)
RARE_CLASS = Objective(
    keras.losses.BinaryCrossentropy, keras.metrics.AUC, lambda known, unseen: np.log(2)
)
VALUES = Objective(keras.losses.MeanSquaredError, guess=_mean_target)
MASKS = Objective(keras.losses.Dice, lambda: dice_score, _commonest_mask)
OWN_STEP = Objective(lambda: None)
