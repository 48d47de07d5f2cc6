"""Chooses the fixed recipe and the settings of GreedyLR on the tasks that the policy learns on."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator

import keras
import pandas as pd

from keras_qlr.model.variables import read_values, write_values
from keras_qlr.tasks.mix import Mix
from keras_qlr.tasks.task import Task

from . import scoring
from .methods import RECIPE_SHAPE, optimizer_kind
from .protocol import FLOOR, grid_multiple
from .schedules import GreedyLR, Schedule
from .store import CALIBRATION
from .trainer import BestEpoch

# Half decades from the optimizer's default rate, which is far too low for two of them.
STEPS = range(-3, 5)
HIGH_STEPS = {"Adagrad": range(1, 9), "Adadelta": range(3, 11)}
FINE_TUNING_FACTORS = [grid_multiple(step) for step in range(-5, 3)]
# Factor and patience, beginning with GreedyLR's own defaults.
GREEDY_SETTINGS = [(0.95, 10), *((f, p) for f in (0.9, 0.7, 0.5, 0.3) for p in (0, 1))]
SEARCHED_TASKS = 1500  # Enough for the rarest optimizer to come up a dozen times.


def calibrate(tasks: int) -> str:
    """Choose on ``tasks`` learning tasks for each optimizer, save the choice and return it as JSON.

    The recipe's factor for fine-tuning has twice as many tasks. GreedyLR meets every other task of
    the optimizers, from the task's own random rate, as the policy does.
    """
    recipes: dict[str, list[pd.Series]] = {}
    greedy = []
    for number, task in enumerate(_tasks(tasks, fine_tunes=False)):
        kind, bench = optimizer_kind(task.model.optimizer), _Bench(task)
        rates = [
            float(f"{bench.default_rate * 10 ** (s / 2):.2g}") for s in HIGH_STEPS.get(kind, STEPS)
        ]
        losses = pd.Series({rate: bench.loss(rate, Schedule(RECIPE_SHAPE)) for rate in rates})
        recipes.setdefault(kind, []).append(losses / losses.min())
        if number % 2:
            start = task.start_multiple * bench.default_rate
            monitor = "val_loss" if task.validates else "loss"
            steered = [bench.loss(start, GreedyLR(monitor, *pair)) for pair in GREEDY_SETTINGS]
            greedy.append(pd.Series(steered) / losses.min())
        bench.close()
    ratios = {kind: _means(rows) for kind, rows in recipes.items()}
    best_rates = {kind: float(means.idxmin()) for kind, means in ratios.items()}

    fine_tunes = []
    for task in _tasks(tasks, fine_tunes=True):
        rate, bench = best_rates[optimizer_kind(task.model.optimizer)], _Bench(task)
        bench.pretrain(rate)
        losses = pd.Series(
            {f: bench.loss(f * rate, Schedule(RECIPE_SHAPE)) for f in FINE_TUNING_FACTORS}
        )
        fine_tunes.append(losses / losses.min())
        bench.close()

    factor, patience = GREEDY_SETTINGS[_means(greedy).argmin()]
    choice = {
        "recipe": {"rates": best_rates, "fine_tuning": float(_means(fine_tunes).idxmin())},
        "greedy": {"factor": factor, "patience": patience},
        "tasks": {kind: len(rows) for kind, rows in recipes.items()}
        | {"fine-tuning": len(fine_tunes), "greedy": len(greedy)},
        "loss_ratios": {kind: means.to_dict() for kind, means in ratios.items()}
        | {"fine-tuning": _means(fine_tunes).to_dict()}
        | {"greedy": dict(zip(map(str, GREEDY_SETTINGS), _means(greedy), strict=True))},
    }
    text = json.dumps(choice, indent=1)
    CALIBRATION.write_text(text + "\n")
    return text


def _tasks(count: int, fine_tunes: bool) -> Iterator[Task]:
    """The first tasks of fixed length: ``count`` an optimizer, or twice that in fine-tunes."""
    tasks = (Mix().task("learn", 0, index) for index in range(SEARCHED_TASKS))
    tasks = (t for t in tasks if not t.patience and bool(t.pretraining) == fine_tunes)
    if fine_tunes:
        yield from itertools.islice(tasks, 2 * count)
        return
    seen: Counter[str] = Counter()
    for task in tasks:
        kind = optimizer_kind(task.model.optimizer)
        seen[kind] += 1
        if seen[kind] <= count * (2 if kind == "Adam" else 1):  # Adam stands for three optimizers.
            yield task


def _means(rows: list[pd.Series]) -> pd.Series:
    return pd.DataFrame(rows).apply(scoring.geometric_mean).round(3)


class _Bench:
    """Runs of one task through ``fit``, each from the same weights."""

    def __init__(self, task: Task) -> None:
        self.task, model = task, task.model
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self.default_rate = float(model.optimizer.learning_rate)
        self._variables = [*model.variables, *model.optimizer.variables]
        self._untouched = self._initial = read_values(self._variables)

    def pretrain(self, rate: float) -> None:
        """Make the runs start from weights trained on the task's first job."""
        assert self.task.pretraining
        model = self.task.model
        renewed = [*model.optimizer.variables, *model.layers[-1].weights * self.task.new_head]
        fresh = read_values(renewed)
        _fit(self.task.pretraining, rate, Schedule(RECIPE_SHAPE))
        write_values(renewed, fresh)
        self._initial = read_values(self._variables)

    def loss(self, rate: float, callback: keras.callbacks.Callback) -> float:
        """The test loss as it counts in a loss ratio."""
        task = self.task
        assert task.guess_loss is not None, "Every task of the built-in mix has one."
        write_values(self._variables, self._initial)
        _fit(task, rate, callback)
        loss = task.model.evaluate(*task.test, batch_size=len(task.test[0]), verbose=0)
        return float(scoring.capped(loss, task.guess_loss)) + FLOOR * task.guess_loss

    def close(self) -> None:
        """Tasks share their models, so leave this one as it was."""
        write_values(self._variables, self._untouched)


def _fit(task: Task, rate: float, callback: keras.callbacks.Callback) -> None:
    best = BestEpoch()
    keras.utils.set_random_seed(task.seed)
    task.model.optimizer.learning_rate = rate
    task.model.fit(
        *task.train,
        batch_size=task.batch_size,
        epochs=task.epochs,
        validation_data=task.validation if task.validates else None,
        validation_batch_size=len(task.validation[0]),
        callbacks=[callback, best],
        verbose=0,
    )
    best.restore()
