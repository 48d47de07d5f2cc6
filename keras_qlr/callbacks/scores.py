"""Reading the scores in an epoch's logs. Nothing here writes to them."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from keras_qlr.callbacks.directions import direction_of

__all__ = ["Scores", "numbers_in"]


def numbers_in(logs: Mapping[str, Any]) -> dict[str, float]:
    """A metric with a value for each class counts by its mean."""
    arrays = {
        name: np.asarray(keras.ops.convert_to_numpy(v) if keras.ops.is_tensor(v) else v)
        for name, v in logs.items()
    }
    return {name: float(v.mean()) for name, v in arrays.items() if v.dtype.kind in "fiu" and v.size}


class Scores:
    """The monitored value and the other validation metrics of one model."""

    def __init__(self, model: keras.Model, monitor: str, mode: str) -> None:
        self.monitor, self._mode = monitor, mode
        self.direction = cache(partial(direction_of, model))
        self._first: Mapping[str, float] = {}

    def check(self, metrics: Iterable[str] | None) -> None:
        """After a step: raise if the monitor is not among `metrics`, or has no known direction."""
        if metrics is not None and self.monitor.removeprefix("val_") not in (
            known := list(metrics)
        ):
            raise ValueError(
                f"monitor={self.monitor!r} is not a metric of this model. Check the name: it has "
                f'{", ".join(known)}, each also with "val_" in front when there is validation data.'
            )
        if self.direction(self.monitor, self._mode) is None:
            raise ValueError(
                f"Cannot tell whether monitor={self.monitor!r} should rise or fall. Check the "
                'name, or pass mode="min" or mode="max".'
            )

    @property
    def rises(self) -> bool:
        """Whether a higher monitored value is better."""
        return self.direction(self.monitor, self._mode) == "max"

    def monitored(self, logs: Mapping[str, float]) -> float | None:
        """The value with lower being better: 1 - value for a score, such as accuracy."""
        if self.monitor == "loss" or self.monitor not in logs:
            return None
        return 1 - logs[self.monitor] if self.rises else logs[self.monitor]

    def training_loss(self, logs: Mapping[str, float]) -> float:
        """That of a custom `train_step` that feeds no tracker."""
        for name in ("loss", "total_loss", self.monitor.removeprefix("val_")):
            if name in logs:
                return logs[name]
        raise ValueError(
            f'The model logs no "loss" to steer by, only {", ".join(logs) or "nothing"}. Return '
            "one from `train_step`, or name another with `monitor`."
        )

    def validation_loss(self, logs: Mapping[str, float]) -> float:
        return logs.get("val_loss", logs.get("val_total_loss", math.nan))

    def other_gained(self, logs: Mapping[str, float], earlier: Mapping[str, float]) -> bool:
        """Whether any validation metric but the monitored one is better than it was."""
        self._first = self._first or logs
        names = (n for n in logs if n.startswith("val_") and n != self.monitor and n in earlier)
        return any((logs[name] - earlier[name]) * self._sign(name, logs) > 0 for name in names)

    def _sign(self, name: str, logs: Mapping[str, float]) -> float:
        """A metric of unknown direction is taken to improve on the training rows."""
        if direction := self.direction(name):
            return 1 if direction == "max" else -1
        trained = name.removeprefix("val_")
        return logs.get(trained, 0) - self._first.get(trained, 0)
