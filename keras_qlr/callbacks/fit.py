"""What a callback knows of the `fit` that it is in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import keras

from keras_qlr.callbacks.fit_call import FitCall
from keras_qlr.callbacks.neighbours import Neighbours
from keras_qlr.callbacks.scores import Scores
from keras_qlr.model.ownership import Ownership
from keras_qlr.model.rates import Rates
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.observation.patience import Patience

__all__ = ["Fit", "Options"]


@dataclass(frozen=True)
class Options:
    """The arguments that both callbacks take."""

    monitor: str
    mode: str
    min_lr: float
    max_lr: float
    verbose: int
    restore: bool | str
    pretrained: bool | str


@dataclass
class Fit:
    get_model: Callable[[], keras.Model]  # Reads the callback's property, which JAX needs.
    call: FitCall
    options: Options
    neighbours: Neighbours
    rates: Rates
    patience: Patience | None

    @property
    def model(self) -> keras.Model:
        return self.get_model()

    @property
    def bounds(self) -> tuple[float, float]:
        return self.rates.bounds(self.options.min_lr, self.options.max_lr)

    @property
    def ignores_validation(self) -> bool:
        """Whether the validation loss is not the one that is being trained."""
        another_loss = self.call.unweighted_validation and self.options.monitor == "val_loss"
        return another_loss and self.options.restore is not True

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.model, self.options.monitor, self.options.mode)

    @cached_property
    def ownership(self) -> Ownership:
        """Only for a model that is built."""
        return Ownership(self.model, self.neighbours.have_batch_hooks)

    def snapshot(self, momentum: bool = True) -> Snapshot:
        return Snapshot(self.model, self.ownership, momentum)

    def end_on(self, snapshot: Snapshot, as_validated: bool) -> None:
        """Give the model a snapshot's weights, after Keras has swapped in any averages of them.

        With `use_ema`, validation scores the plain weights unless `SwapEMAWeights` is at work.
        """
        snapshot.restore()
        if self.neighbours.validate_averages or not as_validated:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)

    def say(self, line: str) -> None:
        """Print from inside an epoch, when a progress bar may hold the current line."""
        print("\n" * self.call.shows_bar + line, flush=True)
