"""Optuna's search, with pruning, for the peak rate of a warm-up and linear decay."""

import math
import time
import zlib
from dataclasses import replace
from functools import partial
from statistics import mean

import keras
import optuna

from .schedules import Schedule
from .scoring import capped
from .trainer import Outcome, Trainer

# Multiples of the workload's own rate: one range for all workloads, which holds every best rate.
SEARCH_RANGE = (1e-2, 3e4)
MIN_TRIALS = 12
# Pruned trials are cheap, so go on until a tenfold cost could be seen.
MIN_FULL_RUNS = 11
MAX_TRIALS = 40


class _Pruning(keras.callbacks.Callback):
    """Reports each epoch's validation loss and stops a trial that Optuna gives up on."""

    def __init__(self, trial: optuna.Trial) -> None:
        super().__init__()
        self.trial, self.pruned = trial, False

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.trial.report(logs["val_loss"], epoch)
        if epoch + 1 < self.params["epochs"] and self.trial.should_prune():
            self.pruned = self.model.stop_training = True


def _callbacks(pruning: _Pruning) -> list[keras.callbacks.Callback]:
    return [Schedule("linear"), pruning]


def search(
    trainer: Trainer, seed: int, horizon: int, seconds: float | None = None
) -> list[tuple[float, Outcome]]:
    """Run one study and return each trial's start and outcome, in order.

    A pruned trial's ``val`` is infinite, so it is never the incumbent. Trials
    always see the validation rows. With ``seconds``, the study runs for that long instead.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # A tenth of the run passes before any pruning, so that the first steps alone do not decide it.
    grace = min(horizon // 10, 10)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=_study_seed(trainer, seed)),
        pruner=optuna.pruners.MedianPruner(
            n_startup_trials=3, n_warmup_steps=grace, interval_steps=max(grace // 2, 1)
        ),
    )
    trials: list[tuple[float, Outcome]] = []
    began = time.perf_counter()
    while not (time.perf_counter() - began > seconds if seconds else _spent(trials)):
        trial = study.ask()
        multiple = trial.suggest_float("multiple", *SEARCH_RANGE, log=True)
        pruning = _Pruning(trial)
        callbacks = partial(_callbacks, pruning)
        outcome = trainer.run(seed, multiple, callbacks, horizon, validates=True)
        if pruning.pruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            outcome = replace(outcome, val=math.inf)
        else:
            loss = float(capped(outcome.val, outcome.guess))
            study.tell(trial, loss)
            outcome = replace(outcome, val=loss)
        trials.append((multiple, outcome))
    return trials


def _study_seed(trainer: Trainer, seed: int) -> int:
    """Differs between workloads, or all of them would meet the same first guesses."""
    return zlib.crc32(f"{trainer.workload.name} {seed}".encode())


def _spent(trials: list[tuple[float, Outcome]]) -> bool:
    if len(trials) < MIN_TRIALS:
        return False
    full_run = mean(outcome.epochs for _, outcome in trials if outcome.val < math.inf)
    total = sum(outcome.epochs for _, outcome in trials)
    return total >= MIN_FULL_RUNS * full_run or len(trials) >= MAX_TRIALS
