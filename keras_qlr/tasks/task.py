"""One training job, described without reference to how it is run."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, get_args

import keras
import numpy as np

from keras_qlr.control.plan import RATE_LIMITS
from keras_qlr.model.optimizers import batches_a_step
from keras_qlr.observation.patience import Patience
from keras_qlr.observation.profile import Profile

__all__ = [
    "Metric",
    "Rows",
    "Split",
    "Task",
    "TaskSource",
    "count_rows",
    "guess_loss",
    "log_uniform",
    "take_rows",
    "task_rng",
]

type Rows = tuple[Any, ...]
"""(x, y) or (x, y, sample_weight); each part is an array or a nest of arrays."""

Split = Literal["learn", "validation", "test"]
"""Tasks to learn from, to choose between policies on, and to report on."""


class Metric(NamedTuple):
    """A compiled metric that judges runs in place of the loss."""

    name: str
    rises: bool

    def turned(self, value: Any) -> Any:
        """From the metric to a value that is better when lower, or back."""
        return 1 - value if self.rises else value


@dataclass
class Task:
    model: keras.Model  # Compiled and built. Tasks share it, and never keep changes to it.
    train: Rows
    validation: Rows
    test: Rows  # Scores the run; no policy sees it.
    batch_size: int
    epochs: int
    start_multiple: float  # Of the rate that the model was compiled with.
    guess_loss: float | None  # Of a model that ignores its input; None takes the untrained one.
    seed: int  # Of the batch order, and of the initial weights if `redraw`.
    redraw: bool = True  # Whether a model that is not pretrained gets new initial weights.
    bounds: tuple[float, float] = RATE_LIMITS
    shuffle: bool = True
    validates: bool = True  # Whether the policy sees the validation loss.
    metric: Metric | None = None
    patience: Patience | None = None  # Stops the run as `EarlyStopping` would.
    cut_off: float = math.inf  # The epoch at which it is stopped in any case, to save time.
    one_epoch_fits: bool = False  # Whether each epoch is a `fit` of its own.
    pretraining: Task | None = None
    new_head: bool = False  # Whether the last layer starts afresh after pretraining.
    recipe: bool = False  # Whether `start_multiple` is of a rate that is first tuned for the task.
    opening_misjudged: float = 1  # A factor on the policy's opening speed.
    speed_misread: float = 1  # A factor on every measure of the weights' speed.

    @property
    def epoch_steps(self) -> int:
        batches = math.ceil(count_rows(self.train) / self.batch_size)
        return max(batches // batches_a_step(self.model), 1)


class TaskSource(Protocol):
    """A picklable description of an endless series of tasks. `str` identifies it."""

    @property
    def cycle(self) -> int:
        """How many tasks in a row cover all its kinds. It sets the size of a round."""
        ...

    @property
    def population(self) -> int:
        """How many runs should explore each task."""
        ...

    @property
    def profile(self) -> Profile | None:
        """What its models have in common, if they are one user's."""
        ...

    @property
    def patience(self) -> Patience | None:
        """That of early stopping, if all its tasks have it."""
        ...

    def for_round(self, number: int) -> TaskSource:
        """The part of the source that a round, counted from 0, draws on."""
        ...

    def models(self, split: Split) -> int:
        """How many models the split has. Tasks whose numbers differ by this have the same."""
        ...

    def task(self, split: Split, seed: int, index: int) -> Task:
        """The same arguments give the same task in any process."""
        ...


def count_rows(rows: Rows) -> int:
    return len(keras.tree.flatten(rows)[0])


def take_rows(rows: Rows, index: np.ndarray | slice) -> Rows:
    return keras.tree.map_structure(lambda part: None if part is None else part[index], rows)


def task_rng(split: Split, seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng([get_args(Split).index(split), seed, index])


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def guess_loss(head: str, y: np.ndarray) -> float:
    """The loss of the best constant prediction, for one of the heads of `Network`."""
    if head in ("mse", "brier"):
        return float(y.var())
    if head == "dice":  # Of saying yes to all.
        return float((1 - y.mean()) / (1 + y.mean()))
    if head == "mae":
        return float(np.abs(y - np.median(y)).mean())
    shares = np.unique(y, return_counts=True)[1] / y.size
    return max(float(-(shares * np.log(shares)).sum()), 0.01)
