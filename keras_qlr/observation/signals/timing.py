"""Where a run is in time."""

import numpy as np

from keras_qlr.observation.signals.signal import signal
from keras_qlr.observation.view import View


@signal("progress", "percent", (0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8))
def progress(view: View) -> float:
    return view.clock.position / view.clock.planned


@signal("the share of the warm-up done", "percent", (0.1, 0.25, 0.5, 1, 2))
def warm_up(view: View) -> np.ndarray:
    return (view.clock.steps - view.began) / view.warm_up


@signal("the step count", "number", (6, 12, 24, 48, 100, 200, 400, 800))
def steps(view: View) -> float:
    return view.clock.steps


@signal("the epoch count", "number", (1, 2, 4, 8, 16, 32))
def epochs(view: View) -> float:
    return view.clock.steps / view.clock.length


@signal("the run's length in steps", "number", (100, 250, 600, 1500))
def planned_steps(view: View) -> float:
    return view.clock.planned


@signal("the run's length in epochs", "number", (3, 6, 12, 25, 50, 100))
def planned_epochs(view: View) -> float:
    return view.clock.epochs


@signal("an epoch's length in steps", "number", (4, 10, 25, 60))
def epoch_steps(view: View) -> float:
    return view.clock.length


@signal("early stopping's patience", "number", (1, 4, 8))
def patience(view: View) -> float:
    return view.patience.patience.epochs if view.patience.patience else 0
