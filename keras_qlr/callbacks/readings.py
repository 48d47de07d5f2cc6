"""From a model in the middle of `fit` to the controller's readings."""

import math
from collections.abc import Mapping

import numpy as np

from keras_qlr.callbacks.fit import Fit
from keras_qlr.callbacks.processes import agreed
from keras_qlr.model.meters import counted_rows
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.observation.reading import Validation

__all__ = ["read_validation", "read_watched"]


def read_validation(
    fit: Fit, logs: Mapping[str, float], snapshot: Snapshot, saved_logs: Mapping[str, float]
) -> Validation | None:
    """None without validation, and where its loss is not the one that is being trained."""
    scores, options = fit.scores, fit.options
    monitored = scores.monitored(logs)
    if monitored is None or fit.ignores_validation:
        return None
    loss = scores.validation_loss(logs)
    monitored, loss, rows, gained, changed = agreed(
        monitored,
        logs[options.monitor] if math.isnan(loss) else loss,
        counted_rows(fit.model),
        scores.other_gained(logs, saved_logs),
        snapshot.user_changed_a_variable(),
    )
    return Validation(np.array([monitored]), np.array([loss]), rows, gained > 0, not changed)


def read_watched(fit: Fit, logs: Mapping[str, float]) -> np.ndarray | None:
    """What early stopping will read, with lower being better."""
    if not fit.patience or fit.patience.monitor not in logs:
        return None
    return np.array(agreed(fit.neighbours.stopping_sign(fit.model) * logs[fit.patience.monitor]))
