"""What is carried from one `fit` of a model to the next, in this process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras
import numpy as np

from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.model.optimizers import steps_taken
from keras_qlr.model.rates import Rates
from keras_qlr.policy.policies import Policy

__all__ = ["Scored", "carry_on", "forget", "remember", "track"]


class Scored(NamedTuple):
    """What the weights that a `fit` ended on had scored, and on how many validation rows."""

    logs: Mapping[str, float]
    rows: float


class _EndedRun(NamedTuple):
    policy: Policy
    monitor: str
    steps: int
    snapshot: dict[int, np.ndarray] | None  # Only if it is still being compared with the weights.
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


@dataclass
class _Carried:
    scored: Scored | None = None
    optimizer: Any = None  # The one that `rates` and `run` belong to.
    rates: Rates | None = None
    run: _EndedRun | None = None


# By model, not by callback: a new callback on the same model continues, as a loop of one-epoch
# fits needs, and the same callback on a new model does not.
_CARRIED: WeakKeyDictionary[keras.Model, _Carried] = WeakKeyDictionary()


def _carried(model: keras.Model) -> _Carried:
    carried = _CARRIED.setdefault(model, _Carried())
    if carried.optimizer is not model.optimizer:
        carried.optimizer, carried.rates, carried.run = model.optimizer, None, None
    return carried


def track(model: keras.Model) -> Rates:
    """The model's rates. If a steered `fit` was cut short, the user's rates come back first."""
    carried = _carried(model)
    if carried.rates and carried.rates.read() == carried.rates.written:
        carried.rates.hand_back()
    carried.rates = Rates(model)
    return carried.rates


def remember(run: SteeredRun, scored: Scored) -> Scored | None:
    """Note how a `fit` ended, and return what the one before it had scored."""
    model, monitor = run.fit.model, run.fit.options.monitor
    carried = _carried(model)
    snapshot = run.snapshot.values if run.controller.setback.comparing[0] else None
    carried.run = _EndedRun(run.policy, monitor, steps_taken(model), snapshot, *run.export())
    before, carried.scored = carried.scored, scored
    return before


def forget(model: keras.Model) -> None:
    _carried(model).run = None


def carry_on(run: SteeredRun, epochs: range) -> None:
    """Continue the model's last run, if this `fit` is its next part or one more single epoch."""
    model = run.fit.model
    last = _carried(model).run
    forget(model)
    if last is None or (last.policy, last.monitor) != (run.policy, run.fit.options.monitor):
        return
    untouched = last.steps == steps_taken(model) and np.array_equal(
        last.arrays["samples.checked"], run.controller.samples.checked
    )
    follows = epochs.start == last.header["clock"]["epoch"]
    if untouched and (follows or len(epochs) == 1) and not last.arrays["not_finite.failures"].any():
        scored = _carried(model).scored
        assert scored
        run.resume(last.header | {"saved_logs": scored.logs, "waiting_undo": None}, last.arrays)
        if last.snapshot:
            run.snapshot.load(last.snapshot)
        run.controller.begin_fit(None if len(epochs) == 1 else epochs.stop)
