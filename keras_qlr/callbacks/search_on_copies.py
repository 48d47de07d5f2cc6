"""The search with data: on copies of the model, before the `fit` takes its first step."""

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_qlr.callbacks.processes import process_count
from keras_qlr.callbacks.search_strategy import SearchStrategy
from keras_qlr.engine.population import population_size, working_engine
from keras_qlr.jobs.model_search import ModelSearch
from keras_qlr.learning.rule_search import Generation
from keras_qlr.model.profile import profile_of
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.tasks.resplit import as_rows, resplit_tasks
from keras_qlr.tasks.task import Rows, count_rows, take_rows
from keras_qlr.tasks.user_tasks import build_for

__all__ = ["SearchData", "SearchOnCopies"]

_FEWEST_ROWS = 20


class SearchData(NamedTuple):
    train: Rows
    validation: Rows | None
    batch_size: int | None

    @classmethod
    def read(
        cls, x: Any, y: Any, sample_weight: Any, validation_data: Any, batch_size: int | None
    ) -> "SearchData":
        arrays = y is not None or all(hasattr(part, "shape") for part in keras.tree.flatten(x))
        train, batched = as_rows((x, y, sample_weight) if arrays else x, "x and y")
        if count_rows(train) < _FEWEST_ROWS:
            raise ValueError(f"A search needs {_FEWEST_ROWS} rows, got {count_rows(train)}.")
        held = None if validation_data is None else as_rows(validation_data, "validation_data")[0]
        return cls(train, held, batch_size or batched)


class SearchOnCopies(SearchStrategy):
    def __init__(self, data: SearchData, max_seconds: float, *shared: Any) -> None:
        super().__init__(*shared)
        self._data, self._max_seconds = data, max_seconds

    def begin(self, epochs: range) -> None:
        if process_count() > 1:
            raise ValueError(
                "A search with data runs by the clock, so several processes would find different "
                "policies. Search in one, and give `best_policy` to QLearningRateScheduler."
            )
        fit, model, (train, validation, batch_size) = self.fit, self.fit.model, self._data
        rules, deadline = self.new_search(0.1), time.monotonic() + self._max_seconds
        batch_size = batch_size or _batch_size(count_rows(train), fit.call.steps)
        build_for(model, take_rows(train, np.arange(2)))
        untouched = Snapshot(model)
        search = None
        try:
            # Only where a call's overhead outweighs its arithmetic do more members come cheaper.
            small = model.count_params() * batch_size < 100_000
            size = population_size(model, batch_size, 32 if small else 8)
            engine, size = working_engine(model, train, batch_size, size)
            engine.profile = profile_of(model, engine.probe, fit.options.pretrained)
            tasks = resplit_tasks(model, train, validation, batch_size, len(epochs), self.rng)
            patience = fit.patience and fit.patience.on_losses()
            tasks = (replace(task, bounds=fit.bounds, patience=patience) for task in tasks)
            search = ModelSearch(rules, self.incumbent, tasks, engine, size, deadline)
            search.run(self.rng, self._report)
        finally:
            untouched.restore()
            fit.rates.hand_back()
            model.reset_metrics()
            if search:
                self.results.best_rules = search.rules
                self.keep(
                    search.winner, {"trials": search.trials, "ratio_to_default": search.ratio}
                )
        self.results.policy = self.results.best_policy
        if search.ratio is None:
            self._say(
                f"No search fits in max_seconds={self._max_seconds:g}; using the default policy."
            )
        else:
            used = "the default policy" if search.winner is self.incumbent else "them"
            self._say(
                f"{search.rules}\nOn fresh runs these rules have {search.ratio:.3f} times the "
                f"default policy's loss; training with {used}."
            )

    def _report(self, generation: Generation) -> None:
        self.results.history.append(generation._asdict())
        self._say(
            f"Generation {len(self.results.history)}: {generation.trials} trials, the elite within "
            f"{math.expm1(generation.threshold):+.1%} of the default policy's loss"
        )

    def _say(self, message: str) -> None:
        if self.verbose:
            print(message, flush=True)


def _batch_size(rows: int, steps: int | None) -> int:
    """A batch size that gives `steps` an epoch: a power of two, if one does."""
    if not steps:
        return min(32, rows)
    fitting = (2**k for k in range(1, 17) if math.ceil(rows / 2**k) == steps and 2**k <= rows)
    return next(fitting, math.ceil(rows / steps))
