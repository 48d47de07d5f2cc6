"""All that guards and signals can see at a check."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from keras_qlr.observation.clock import Clock
from keras_qlr.observation.losses import STEADY_STEPS, Losses, loss_zero, relative_change
from keras_qlr.observation.patience import PatienceCounter
from keras_qlr.observation.profile import OptimizerScale, Profile
from keras_qlr.observation.reading import Reading
from keras_qlr.observation.samples import Samples
from keras_qlr.observation.weights import WeightProbe

__all__ = ["NONE", "View"]

NONE = "none"  # The cause of a run for which no guard has fired.


class OpeningResults(Protocol):
    speed: np.ndarray  # That the opening aims for; 0 for a policy that has none.
    anchor: np.ndarray  # The base rate that it settled on.
    users_base: np.ndarray
    first_speed: np.ndarray
    evenness: np.ndarray
    checks_left: np.ndarray


@dataclass
class View:
    """Only the controller writes to this, or to anything in it. Arrays are over the runs.

    Attributes:
        loss, val, sample: The reading's, with NaN or the last sample for what it lacks.
        base, envelope: Those of the span that has just been trained. The envelope includes any
            warm-up or cap of the optimizer's.
        last_factor: What the last decision did to the base.
        began: The step at which the run last started from its initial weights.
        may_start_over: Whether it can go back to them.
        epoch: The one that the span was in. The clock has moved on.
        first_steps: Whether the span began within the run's first steps.
        closes: Whether the span closes a window.
        validates: Whether the run is known to have validation, which may not have come yet.
        validates_loss: Whether validation readings are comparable with the training loss.
        on_snapshot: The runs that trained the span on their snapshots. Their `loss` is NaN.
        restore: As `restore_best_weights`: "auto", True or False.
        cause, undo, save, doubted, new_level: What the guards before this one have decided.
    """

    reading: Reading
    loss: np.ndarray
    val: np.ndarray
    sample: np.ndarray
    base: np.ndarray
    envelope: np.ndarray
    last_factor: np.ndarray
    began: np.ndarray
    may_start_over: bool
    warm_up: np.ndarray
    epoch: int
    first_steps: bool
    closes: bool
    validates: bool
    validates_loss: bool
    on_snapshot: np.ndarray
    restore: bool | str
    cause: np.ndarray
    undo: np.ndarray
    save: np.ndarray
    doubted: np.ndarray
    new_level: np.ndarray
    clock: Clock
    profile: Profile
    optimizer: OptimizerScale
    opening: OpeningResults
    losses: Losses
    samples: Samples
    patience: PatienceCounter
    probe: WeightProbe | None

    @cached_property
    def harmless_zero(self) -> np.ndarray:
        """The zero for jumps of the loss. It is a little below the usual one, as a solved task's
        loss jumps about harmlessly."""
        zero = loss_zero(self.losses.lowest, np.fmax(self.losses.highest, self.loss))
        return zero - self.optimizer.harmless_share * (self.losses.highest - zero)

    @cached_property
    def rise(self) -> np.ndarray:
        """The span's loss against the recent level; 0 for a span too short to tell."""
        steady = self.reading.steps >= STEADY_STEPS
        return relative_change(self.loss, self.losses.level, self.harmless_zero) * steady

    @cached_property
    def move(self) -> np.ndarray:
        """The sampled weights' move over the open window."""
        return self.sample - self.samples.decided

    @property
    def val_zero(self) -> np.ndarray:
        """The level from which validation readings are measured."""
        losses = self.losses
        if self.validates_loss:
            return loss_zero(np.fmin(losses.lowest, losses.best_val), losses.highest)
        return np.minimum(2 * losses.best_val, 0)

    @property
    def weights(self) -> WeightProbe:
        """The probe, for code that only runs where there is one."""
        assert self.probe
        return self.probe
