"""The monitored value in an epoch's logs."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

__all__ = ["Monitor"]

_HIGHER_IS_BETTER = re.compile(
    r"(^|_)acc|auc|precision|recall|f1|fbeta|iou|io_u|r2|dice|true_|sensitivity|specificity"
    r"|similarity|correlation|psnr|ssim"
)
_LOWER_IS_BETTER = re.compile(
    r"loss|error|entropy|(^|_)(r?msl?e|map?e|kld?)($|_)|hinge|divergence|poisson|cosh|huber|false_"
    r"|perplexity"
)


def _direction(name: str) -> str | None:
    if _LOWER_IS_BETTER.search(name.lower()):
        return "min"
    return "max" if _HIGHER_IS_BETTER.search(name.lower()) else None


@dataclass
class Monitor:
    name: str
    mode: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ValueError(f'monitor must be a name such as "val_loss", got {self.name!r}.')
        if self.mode not in ("auto", "min", "max"):
            raise ValueError(f'mode must be "auto", "min" or "max", got {self.mode!r}.')
        self._direction = _direction(self.name) if self.mode == "auto" else self.mode

    def check(self, metrics: Iterable[str] | None = None) -> None:
        """Raise if the name is not among a model's `metrics`, or if its direction is unknown."""
        if metrics is not None and self.name.removeprefix("val_") not in (known := list(metrics)):
            raise ValueError(
                f"monitor={self.name!r} is not a metric of this model. It has {', '.join(known)}, "
                'each also with "val_" in front when there is validation data.'
            )
        if self._direction is None:
            raise ValueError(
                f"Cannot tell whether monitor={self.name!r} should rise or fall. Check the name, "
                'or pass mode="min" or mode="max".'
            )

    def read(self, logs: Mapping[str, Any]) -> float | None:
        """The value with lower being better: 1 - value for a score, such as accuracy."""
        if self.name == "loss" or self.name not in logs:
            return None
        value = float(np.mean(logs[self.name]))
        return 1 - value if self._direction == "max" else value

    def worst(self, name: str) -> float:
        """A value for a log entry that no checkpoint or early stopping will take for a best."""
        direction = self._direction if name == self.name else _direction(name)
        return -math.inf if direction == "max" else math.inf
