"""The search with data: on copies of the model, before the `fit` takes its first step."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_qlr.callbacks.fit_call import FitCall
from keras_qlr.callbacks.processes import process_count
from keras_qlr.callbacks.search_strategy import SearchStrategy
from keras_qlr.engine.population import population_size, working_engine
from keras_qlr.jobs.model_search import ModelSearch
from keras_qlr.model.profile import profile_of
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.reports.findings import Comparison, describe_rules, generation_line
from keras_qlr.tasks.resplit import as_rows, resplit_tasks, with_class_weights
from keras_qlr.tasks.task import Metric, Rows, Task, count_rows, take_rows
from keras_qlr.tasks.user_tasks import build_for

__all__ = ["SearchData", "SearchOnCopies"]

_FEWEST_ROWS = 20
_LARGEST_POPULATION = 16


class SearchData(NamedTuple):
    train: Rows
    validation: Rows | None
    batch_size: int | None

    @classmethod
    def read(
        cls, x: Any, y: Any, sample_weight: Any, validation_data: Any, batch_size: int | None
    ) -> SearchData:
        arrays = y is not None or all(hasattr(part, "shape") for part in keras.tree.flatten(x))
        train, batched = as_rows((x, y, sample_weight) if arrays else x, "x and y")
        if count_rows(train) < _FEWEST_ROWS:
            raise ValueError(f"A search needs {_FEWEST_ROWS} rows, got {count_rows(train)}.")
        held = None if validation_data is None else as_rows(validation_data, "validation_data")[0]
        return cls(train, held, batch_size or batched)

    def as_in(self, call: FitCall) -> SearchData:
        """The rows split, weighted and batched as the running `fit` has them."""
        train, validation = self.train, self.validation
        if call.has_sample_weight and len(train) < 3:
            raise ValueError(
                "`fit` weights its rows and the search would not. Give CEPolicySearch the same "
                "`sample_weight`."
            )
        if call.validation_split and validation is None:
            cut = int(count_rows(train) * (1 - call.validation_split))
            train, validation = (take_rows(train, part) for part in np.s_[:cut, cut:])
        batch_size = self.batch_size or _batch_size(count_rows(train), call.steps)
        if call.class_weight:
            train = with_class_weights(train, call.class_weight)
            if validation and len(validation) < 3:
                validation = with_class_weights(validation, call.class_weight)
        return SearchData(train, validation, batch_size)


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
        fit, model, deadline = self.fit, self.fit.model, time.monotonic() + self._max_seconds
        self.forget_results()
        data = self._data.as_in(fit.call)
        assert data.batch_size
        build_for(model, take_rows(data.train, np.arange(2)))
        self._metric = self._judging_metric()
        untouched, search = Snapshot(model), None
        try:
            largest = population_size(model, data.batch_size, _LARGEST_POPULATION)
            engine = working_engine(model, data.train, data.batch_size, min(largest, 2))[0]
            engine.profile = profile_of(model, engine.probe, fit.options.pretrained)
            self._rules = self.new_search(engine.profile)
            tasks, largest = self._tasks(data, len(epochs)), largest if engine.compiled else 2
            search = ModelSearch(self._rules, self.incumbent, tasks, engine, largest, deadline)
            search.run(self.rng, self._report)
        finally:
            untouched.restore()
            fit.rates.hand_back()
            model.reset_metrics()
            if search:
                self._conclude(search)

    def _judging_metric(self) -> Metric | None:
        """The monitored one, or None where runs are judged by their loss."""
        scores, name = self.fit.scores, self.fit.options.monitor.removeprefix("val_")
        if name in ("loss", "total_loss"):
            return None
        scores.check(self.fit.model.get_metrics_result())
        return Metric(name, scores.rises)

    def _tasks(self, data: SearchData, epochs: int) -> Iterator[Task]:
        fit, call = self.fit, self.fit.call
        assert data.batch_size
        validates = call.has_validation and not fit.ignores_validation
        validates &= data.validation is not None and fit.options.monitor.startswith("val_")
        patience = fit.patience and fit.patience.on_losses()
        if data.validation is None and patience and patience.monitor == "val_loss":
            patience = patience._replace(monitor="loss")
        held = data.validation if call.has_validation else None
        for task in resplit_tasks(fit.model, data.train, held, data.batch_size, epochs, self.rng):
            yield replace(
                task,
                validation=task.validation[: 2 if call.unweighted_validation else None],
                validates=validates,
                bounds=fit.bounds,
                patience=patience,
                metric=self._metric,
            )

    def _shown(self, results: Any) -> Any:
        return self._metric.turned(results) if self._metric else results

    @property
    def _judged_by(self) -> str:
        return self.fit.options.monitor if self._metric else "held-out loss"

    def _report(self, line: dict[str, Any]) -> None:
        shown = {key: self._shown(line[key]) for key in ("elite", "default")}
        history = self.results.history
        history.append(line | shown | {"monitor": self._judged_by} | self._rules.distribution())
        self._say(generation_line(len(history), history[-1]))

    def _conclude(self, search: ModelSearch) -> None:
        details: dict[str, Any] = {"trials": search.trials}
        message = f"max_seconds={self._max_seconds:g} left no time to confirm anything."
        if search.rules is not None and (outcomes := search.confirmation):
            comparison = Comparison.of(self._judged_by, *self._shown(outcomes.results).T)
            details["comparison"] = comparison._asdict()
            if not self._metric:
                details["ratio_to_default"] = math.exp(np.diff(outcomes.scores).mean())
            message = f"{describe_rules(search.rules, self._rules.start.settings)}\n{comparison}"
        self.keep(search.rules, search.winner is not self.incumbent, details)
        self.results.policy = self.results.best_policy
        if search.confirmation or time.monotonic() > search.deadline:  # Otherwise it was stopped.
            used = "the default policy" if search.winner is self.incumbent else "these"
            self._say(f"{message} Training with {used}.")

    def _say(self, message: str) -> None:
        if self.verbose:
            print(message, flush=True)


def _batch_size(rows: int, steps: int | None) -> int:
    """A batch size that gives `steps` an epoch: a power of two, if one does."""
    if not steps:
        return min(32, rows)
    fitting = (2**k for k in range(1, 17) if math.ceil(rows / 2**k) == steps and 2**k <= rows)
    return next(fitting, math.ceil(rows / steps))
