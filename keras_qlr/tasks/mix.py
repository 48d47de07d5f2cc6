"""The built-in task mix: generated networks, each met with ever new data, budgets and rates."""

import math
from dataclasses import dataclass, replace

import numpy as np

from keras_qlr.observation.patience import Patience
from keras_qlr.tasks.datasets import draw_data
from keras_qlr.tasks.generator import draw_network
from keras_qlr.tasks.networks import build_network
from keras_qlr.tasks.real_blocks import REAL_MODELS, real_task
from keras_qlr.tasks.task import Rows, Split, Task, guess_loss, log_uniform, take_rows, task_rng

__all__ = ["Mix"]

_TEST_ROWS = 384
_LEARNING_SHARE = 4  # There are this many learning networks for each one that is held out.
_MOST_MISJUDGED = 30


@dataclass(frozen=True)
class Mix:
    """Tasks on the first `cycle` networks, in turn. Compiling is the fixed cost of each.

    The validation and test splits have other families of network, and other data.
    """

    cycle: int = 200
    real_blocks: bool = False  # Whether its first learning networks are from real checkpoints.
    population: int = 8  # Runs on one task share its quirks, so more tasks beat more runs.
    profile: None = None
    patience: None = None

    def __str__(self) -> str:
        return "the built-in mix" + " with real blocks" * self.real_blocks

    def for_round(self, number: int) -> Mix:
        return replace(self, cycle=min(8 * 3 ** min(number, 8), self.cycle))

    def models(self, split: Split) -> int:
        return self.cycle if split == "learn" else math.ceil(self.cycle / _LEARNING_SHARE)

    def task(self, split: Split, seed: int, index: int) -> Task:
        rng, held_out = task_rng(split, seed, index), split != "learn"
        number = index % self.models(split)
        if self.real_blocks and not held_out and number < REAL_MODELS:
            return _misjudge(real_task(number, rng), rng)
        net = draw_network(number, held_out)
        kind = rng.choice(["plain", "fine-tune", "stopped"], p=[0.7, 0.18, 0.12])
        epochs = round(log_uniform(rng, 1, 200) if rng.random() < 0.4 else log_uniform(rng, 4, 50))
        steps = log_uniform(rng, net.most_steps / 6, net.most_steps)
        if kind == "fine-tune":  # Short: what a high rate spoils is not relearned.
            epochs = round(log_uniform(rng, 1, 20))
            steps = epochs * log_uniform(rng, 30 / (epochs + 2), 200 / (epochs + 2))
        elif kind == "stopped":
            epochs, steps = 40, net.most_steps / 2
        wanted = math.ceil(steps / epochs) * net.batch_size
        source_rows = net.batch_size * net.most_steps // 4 * (kind == "fine-tune")
        val_rows = int(np.clip(wanted * rng.uniform(0.15, 0.6), 64, _TEST_ROWS))

        data = draw_data(net, wanted + val_rows + _TEST_ROWS + source_rows, held_out, rng)
        total = len(data[0])
        test_rows = min(_TEST_ROWS, total // 3)
        rest = total - test_rows - min(val_rows, total // 6)
        wanted = min(wanted, rest // 3 if source_rows else rest)
        cuts = [wanted, rest, total - test_rows]
        train, source, validation, test = (
            take_rows(data, part) for part in np.split(np.arange(total), cuts)
        )
        task = Task(
            build_network(net),
            train,
            validation,
            test,
            net.batch_size,
            epochs,
            start_multiple=1,
            guess_loss=guess_loss(net.head, test[1]),
            seed=int(rng.integers(2**31)),
            validates=rng.random() < 0.7,
        )
        if kind == "fine-tune":
            passes = math.ceil(net.most_steps / 2 / math.ceil(len(source[0]) / net.batch_size))
            pretraining = replace(task, train=_drift(source, rng), epochs=min(passes, 40))
            task = replace(task, pretraining=pretraining, new_head=rng.random() < 0.5)
        elif kind == "stopped":
            least_gain = rng.choice([0, 0, 1e-3]) * (task.guess_loss or 0)
            patience = Patience(int(rng.choice([3, 5, 10, 15])), least_gain)
            epochs = int(rng.choice([40, 100, 1000, 1000]))
            task = replace(task, epochs=epochs, validates=True, patience=patience, cut_off=100)
        elif net.head in ("mse", "mae") and rng.random() < 0.08:  # A loss that shifts in an epoch.
            task = replace(task, train=_easy_rows_first(train, rng), shuffle=False)
        return _misjudge(_choose_start(task, rng), rng)


def _choose_start(task: Task, rng: np.random.Generator) -> Task:
    """The user's rate is the default, a recipe that roughly works, or wild."""
    odds = [0.25, 0.55, 0.2] if task.pretraining else [0.55, 0.1, 0.35]
    kind = str(rng.choice(["default", "recipe", "wild"], p=odds))
    decades = {"default": 0, "recipe": rng.normal(-0.1, 0.35), "wild": rng.uniform(-2.5, 2.5)}
    return replace(task, start_multiple=10 ** decades[kind], recipe=kind == "recipe")


def _misjudge(task: Task, rng: np.random.Generator) -> Task:
    """Open too hot or too cold, on purpose. Sometimes the weights' speed hides that too."""
    factor, draw = _MOST_MISJUDGED ** rng.uniform(-1, 1), rng.random()
    if draw < 0.1:
        return replace(task, speed_misread=factor)
    return replace(task, opening_misjudged=factor) if draw < 0.35 else task


def _easy_rows_first(rows: Rows, rng: np.random.Generator) -> Rows:
    x, y = rows
    noise = rng.normal(size=y.shape) * y.std() * np.linspace(0, 1, len(y))[:, None] ** 2
    return x, (y + noise).astype("float32")


def _drift(rows: Rows, rng: np.random.Generator) -> Rows:
    """Make the pretraining inputs somewhat unlike the fine-tuning ones."""
    x, y = rows
    if x.dtype.kind == "f":
        scale, shift = rng.normal(0, rng.choice([0, 0.15, 0.4]), (2, *x.shape[1:]))
        x = (x + scale * (x - x.mean(axis=0)) + shift * x.std(axis=0)).astype("float32")
    return x, y
