"""Chooses the fixed recipe and the settings of GreedyLR on the tasks that the policy learns on."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import pandas as pd

from keras_qlr.tasks.mix import Mix
from keras_qlr.tasks.task import Task
from keras_qlr.variables import read_values, write_values

from . import scoring
from .protocol import GRID_STEPS, grid_multiple
from .schedules import GreedyLR, WarmupCosine
from .store import CALIBRATION

MULTIPLES = [grid_multiple(step) for step in GRID_STEPS]
# Factor and patience, beginning with GreedyLR's own defaults.
GREEDY_SETTINGS = [(0.95, 10), *((f, p) for f in (0.9, 0.7, 0.5, 0.3) for p in (0, 1, 3))]
PRETRAINING_MULTIPLE = 3


def calibrate(tasks: int) -> str:
    """Choose on the first ``tasks`` learning tasks, save the choice and return it as JSON.

    Each candidate is scored by its loss ratio to the task's best warm-up + cosine run. GreedyLR
    starts from the task's own random rate, as the policy does.
    """
    ratios = [_ratios(Mix().task("learn", 0, index)) for index in range(tasks)]
    recipes, greedy = (
        pd.DataFrame(list(part)).apply(scoring.geometric_mean) for part in zip(*ratios, strict=True)
    )
    factor, patience = GREEDY_SETTINGS[greedy.argmin()]
    choice = {
        "recipe_multiple": MULTIPLES[recipes.argmin()],
        "greedy": {"factor": factor, "patience": patience},
        "tasks": tasks,
        "recipe_ratios": dict(zip(map(str, MULTIPLES), recipes.round(3), strict=True)),
        "greedy_ratios": dict(zip(map(str, GREEDY_SETTINGS), greedy.round(3), strict=True)),
    }
    text = json.dumps(choice, indent=1)
    CALIBRATION.write_text(text + "\n")
    return text


def _ratios(task: Task) -> tuple[Any, Any]:
    """The loss ratios of the recipes and of GreedyLR's settings on one task."""
    model, guess = task.model, task.guess_loss
    assert guess is not None, "Every task of the built-in mix has one."
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    default_rate = float(model.optimizer.learning_rate)
    variables = [*model.variables, *model.optimizer.variables]
    untouched = read_values(variables)
    if task.pretraining is not None:
        head, fresh_optimizer = model.layers[-1].weights, read_values(model.optimizer.variables)
        fresh_head = read_values(head)
        _fit(task.pretraining, PRETRAINING_MULTIPLE * default_rate, [WarmupCosine()])
        write_values(model.optimizer.variables, fresh_optimizer)
        if task.new_head:
            write_values(head, fresh_head)
    initial = read_values(variables)

    def test_loss(multiple: float, callback: keras.callbacks.Callback) -> float:
        write_values(variables, initial)
        _fit(task, multiple * default_rate, [callback])
        return model.evaluate(*task.test, batch_size=len(task.test[0]), verbose=0)

    monitor = "val_loss" if task.validates else "loss"
    recipes = [test_loss(multiple, WarmupCosine()) for multiple in MULTIPLES]
    greedy = [test_loss(task.start_multiple, GreedyLR(monitor, *pair)) for pair in GREEDY_SETTINGS]
    write_values(variables, untouched)  # Tasks share their models.
    best = scoring.capped(recipes, guess).min()
    return scoring.loss_ratio(recipes, best, guess), scoring.loss_ratio(greedy, best, guess)


def _fit(task: Task, rate: float, callbacks: Sequence[keras.callbacks.Callback]) -> None:
    stops = []
    if patience := task.patience:
        stops = [keras.callbacks.EarlyStopping("val_loss", patience.min_delta, patience.epochs)]
    keras.utils.set_random_seed(task.seed)
    task.model.optimizer.learning_rate = rate
    task.model.fit(
        *task.train,
        batch_size=task.batch_size,
        epochs=task.epochs,
        validation_data=task.validation if task.validates else None,
        validation_batch_size=len(task.validation[0]),
        callbacks=[*callbacks, *stops],
        verbose=0,
    )
