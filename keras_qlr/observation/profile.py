"""What is known of a model and its optimizer before the first step."""

from typing import NamedTuple

import numpy as np

from keras_qlr.observation.parts import Part, Values, setting, state

__all__ = ["OPTIMIZERS", "OptimizerScale", "Profile"]

OPTIMIZERS = ("Adam", "Adamax", "Adagrad", "Adadelta", "Lamb", "Lion", "Muon", "RMSprop", "SGD")
_PACE = "The factor on the opening speed under {}"
_UNIT = "The scale of stable rates under {}, at a loss of 1 or more"


class Profile(NamedTuple):
    optimizer: str = "Adam"  # One of OPTIMIZERS. Those that are not listed count as Adam.
    momentum: float = 0.0
    pretrained: bool = False
    new_head: bool = False  # Whether a pretrained model's last layer is untrained.
    cross_entropy: bool = False  # Such a loss punishes overfitting much harder than others.
    batch_norm: float = 0.0  # The momentum of BatchNormalization's statistics; 0 without any.
    warm_up_steps: int = 0  # Of a warm-up that the optimizer applies by itself.
    capped: bool = False  # Whether it keeps its rate under 1 / sqrt(step), as Adafactor does.
    steps_taken: int = 0
    unsure: bool = False  # Whether the model may be trained, though not plainly.
    weights: int = 0  # Trainable ones.
    depth: int = 0  # The number of trainable kernels.
    inputs: int = 0  # The numbers that the first trainable kernel reads from a row.
    half_precision: bool = False  # Whether trainable weights are held in 16 bits.
    labels_a_row: int = 1  # More where the model predicts at each position of a text or an image.


class OptimizerScale(Part, name="optimizer"):
    """How the optimizers differ.

    The opening measures the first step. Under gradient noise Adam's later steps shrink to a
    quarter of it, Lion's stay as large and Adamax's shrink further: the *pace* makes up for that.
    Where steps follow the size of the gradient, stable rates also have a known scale, the *unit*.
    """

    adam_pace = setting(1, 0.01, 100, _PACE.format("Adam, and optimizers not named here"))
    adamax_pace = setting(3, 0.01, 100, _PACE.format("Adamax"))
    adagrad_pace = setting(2, 0.01, 100, _PACE.format("Adagrad"))
    adadelta_pace = setting(1, 0.01, 100, _PACE.format("Adadelta"))
    lamb_pace = setting(0.2, 0.01, 100, _PACE.format("Lamb"))
    lion_pace = setting(0.2, 0.01, 100, _PACE.format("Lion"))
    muon_pace = setting(0.3, 0.01, 100, _PACE.format("Muon"))
    rmsprop_pace = setting(2, 0.01, 100, _PACE.format("RMSprop"), 0.5)
    sgd_pace = setting(1, 0.01, 100, _PACE.format("SGD"), 0.5)
    momentum_power = setting(0.6, 0, 1, "SGD's and RMSprop's pace has (1 - momentum) to this power")
    sgd_unit = setting(1, 0.01, 1e4, _UNIT.format("SGD") + ", times (1 - momentum)")
    adagrad_unit = setting(10, 0.01, 1e4, _UNIT.format("Adagrad"))
    adadelta_unit = setting(100, 0.01, 1e4, _UNIT.format("Adadelta"))
    harmless = setting(0.02, 0, 1, "The share of the first loss by which a solved task's may jump")
    harmless_with_unit = setting(0.005, 0, 1, "The same under an optimizer that has a unit")

    steps = state(0)  # The optimizer's own count, which an undo rewinds.
    saved_steps = state(0)

    def __init__(self, values: Values, profile: Profile) -> None:
        super().__init__(values)
        self._profile = profile
        self.steps = self.saved_steps = self.steps + profile.steps_taken
        kind = profile.optimizer.lower()
        # Their momentum adds steps up, where Adam's averages them.
        share = max(1 - profile.momentum, 0.01) if kind in ("sgd", "rmsprop") else 1.0
        self.pace = getattr(self, f"{kind}_pace") * share**self.momentum_power
        self.default_rate = 0.01 if kind == "sgd" else 0.001  # Keras's.
        self.has_unit = hasattr(self, f"{kind}_unit")
        self._unit = getattr(self, f"{kind}_unit", np.inf) * share
        # Steps of a fixed size calm down after a jump. Those that follow the gradient grow with it.
        self.harmless_share = self.harmless_with_unit if self.has_unit else self.harmless
        # Too low to harm any model, and high enough to move 32-bit weights measurably.
        self.small_rate = np.where(self.has_unit, 1e-4 * self._unit, 1e-5)
        self.small_rate *= max(profile.warm_up_steps / (profile.steps_taken + 1), 1)

    def unit(self, loss: np.ndarray) -> np.ndarray:
        """The unit / min(|loss|, 1), as a small loss has small gradients. Infinite without one."""
        return self._unit / np.clip(np.nan_to_num(np.abs(loss), nan=1), 1e-30, 1)

    @property
    def cap(self) -> np.ndarray | float:
        """The highest rate that the optimizer would now apply."""
        return 1 / np.sqrt(self.steps + 1) if self._profile.capped else np.inf

    def applied(self, rate: np.ndarray, span: int) -> np.ndarray:
        """What the optimizer makes of a rate, in the middle of the next `span` steps."""
        warmed = (self.steps + (max(span, 1) + 1) / 2) / max(self._profile.warm_up_steps, 1)
        return np.minimum(rate * np.minimum(warmed, 1), self.cap)

    def follow(self, steps: np.ndarray, save: np.ndarray, undo: np.ndarray) -> None:
        self.steps = np.where(undo, self.saved_steps, self.steps + steps)
        self.saved_steps = np.where(save, self.steps, self.saved_steps)

    def start_over(self, where: np.ndarray) -> None:
        self.saved_steps = np.where(where, self._profile.steps_taken, self.saved_steps)

    def begin_fit(self, renewed: np.ndarray) -> None:
        self.saved_steps = np.where(renewed, self.steps, self.saved_steps)
