"""What a driver knows of a run before it starts."""

from typing import NamedTuple

from keras_qlr.observation.patience import Patience

__all__ = ["RATE_LIMITS", "RunPlan"]

RATE_LIMITS = (1e-20, 1e15)


class RunPlan(NamedTuple):
    epochs: range
    epoch_steps: int | None  # None for a stream of unknown length.
    patience: Patience | None = None
    bounds: tuple[float, float] = RATE_LIMITS
    validates_loss: bool = True  # Whether validation readings compare with the training loss.
    restore: bool | str = "auto"  # As `restore_best_weights`.
    validates: bool = False  # Whether validation readings are known to be coming.
