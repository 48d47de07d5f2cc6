"""Learning a policy for one's own model from Python."""

from collections.abc import Callable
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import Any

import keras
from rich.console import Console

from keras_qlr.jobs.interrupts import interruptible
from keras_qlr.jobs.learning_job import LearningJob
from keras_qlr.jobs.options import JobOptions
from keras_qlr.observation.patience import Patience
from keras_qlr.policy.policies import Policy
from keras_qlr.tasks.user_data import AS_GIVEN, make_dataset
from keras_qlr.tasks.user_tasks import UserTasks

__all__ = ["learn_policy"]


@interruptible()
def learn_policy(
    build_model: Callable[[], keras.Model] | None,
    x: Any,
    y: Any,
    *,
    method: str = "q",
    rounds: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    epochs: int | None = None,
    batch_size: int = 32,
    early_stopping: keras.callbacks.EarlyStopping | None = None,
    only_if_better: bool = True,
    out: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    verbose: int = 1,
) -> Policy:
    """Adapt the shipped policy to a model and its data, as `python -m keras_qlr.learn --data` does.

    Returns the shipped policy itself if learning does not beat it on held-out rows. Either way,
    `provenance` has both scores. This seeds Keras's global random state.

    Args:
        build_model: returns a new compiled model. None takes a spread of MLPs.
        x, y: one array each, as the model takes them.
        method: "q" for a Q-table, or "ce" for rules.
        rounds, minutes: when to stop; two minutes if neither is given.
        epochs: the length of the runs to learn for; by default 5 to 60 epochs.
        early_stopping: the one that ends your runs. If it watches a metric, the loss stands in.
        only_if_better: False returns the learned policy whatever it scored.
        out: where to save the policy. With it, an interrupted call resumes.
        executor: runs the jobs, for which `build_model` must be picklable. Start local processes
            with "spawn".
    """
    options = JobOptions(method, rounds, minutes, seed)
    dataset = make_dataset("data", x, y, AS_GIVEN if build_model else None)
    patience = Patience.of(early_stopping).on_losses() if early_stopping else None
    source = UserTasks([dataset], build_model, epochs, batch_size, patience)
    console = Console(highlight=False, markup=False, soft_wrap=True, quiet=not verbose)
    path = Path(out) if out else None
    return LearningJob(source, options, True, path, executor, console, only_if_better).run()
