"""What a workload is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras

from ..protocol import FLOOR
from .data import Rows
from .objectives import Objective


@dataclass(frozen=True)
class HeadFirst:
    """A first ``fit`` with the layer named "backbone" frozen."""

    optimizer: Callable[[], keras.Optimizer]
    epochs: int


@dataclass(frozen=True)
class Workload:
    """A data set, a network and how its user calls ``fit`` on them.

    Attributes:
        optimizer: Makes the optimizer at the user's rate: its default, unless the job has a
            well-known recipe. Starts are multiples of that rate.
        sizes: Rows for training, validation and test.
        validates: Whether ``fit`` is given the validation rows.
        standardise: Whether inputs are imputed and scaled.
        early_stopping: Arguments of ``keras.callbacks.EarlyStopping``, if it ends the run.
        callbacks: Makes the user's own callbacks.
        class_weight: Weights the training loss, and the loss that the run is scored by.
        floor: The share of the loss of guessing below which a better fit is worth little.
        pretrained: Whether the network comes trained.
        group: A key of ``protocol.GROUPS``.
    """

    name: str
    description: str
    load: Callable[[], Rows]
    build: Callable[[], keras.Model]
    objective: Objective
    optimizer: Callable[[], keras.Optimizer]
    epochs: int
    sizes: tuple[int, int, int]
    batch_size: int = 32
    validates: bool = True
    standardise: bool = False
    early_stopping: Mapping[str, Any] | None = None
    callbacks: Callable[[keras.Model], list[keras.callbacks.Callback]] = lambda model: []
    class_weight: Mapping[int, float] | None = None
    head_first: HeadFirst | None = None
    floor: float = FLOOR
    pretrained: bool = False
    group: str = "sixteen"
