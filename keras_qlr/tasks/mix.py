"""The built-in task mix: a fixed list of networks, each met with ever new data and budgets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from keras_qlr.observation.patience import Patience
from keras_qlr.tasks.datasets import draw_data
from keras_qlr.tasks.networks import Network, build_network
from keras_qlr.tasks.task import Rows, Split, Task, guess_loss, log_uniform, take_rows, task_rng

__all__ = ["NETWORKS", "Mix"]

# Compiling is the fixed cost of a network, so short jobs use a prefix: keep every prefix varied.
NETWORKS = (
    Network("mlp", "binary", "adam", 16, 1),
    Network("mlp", "classes", "momentum", 32, 2),
    Network("mlp", "mse", "adam", 32, 2),
    Network("mlp", "classes", "rmsprop", 48, 1, "dropout", inputs=32),
    Network("mlp", "mse", "sgd", 24, 1, activation="tanh"),
    Network("mlp", "classes", "adam", 64, 2, inputs=32, most_steps=1200),
    Network("bag", "binary", "adam", 8, 1),
    Network("mlp", "binary", "sgd", 32, 2, batch_size=16),
    Network("cnn", "classes", "adam", 6, 2, batch_size=16, most_steps=600),
    Network("mlp", "classes", "adamw", 32, 2, "batch dropout", most_steps=1500),
    Network("mlp", "mae", "rmsprop", 32, 2, inputs=8),
    Network("mlp", "classes", "momentum", 24, 9, most_steps=1200),
    Network("mlp", "classes", "adam", 24, 6, most_steps=1500),
    Network("transformer", "tokens", "adamw", 16, 1, batch_size=8, most_steps=700),
    Network("mlp", "binary", "adam", 32, 2, inputs=32),
    Network("mlp", "mse", "momentum", 32, 2, inputs=8),
    Network("mlp", "classes", "adagrad", 32, 1),
    Network("mlp", "classes", "adam", 192, 2, inputs=64, most_steps=300),
    Network("factors", "mse", "adam", 8, 0, batch_size=64),
    Network("cnn", "classes", "momentum", 6, 2, "batch quick", batch_size=16, most_steps=500),
    Network("mlp", "binary", "sgd", 24, 7, most_steps=800),
    Network("mlp", "binary", "lion", 48, 2, inputs=32, most_steps=800),
    Network("mlp", "mse", "adam", 0, 0, inputs=8),
    Network("residual", "classes", "momentum", 24, 2, "batch", most_steps=1000),
    Network("mlp", "binary", "nadam", 24, 2, "l2", "elu", batch_size=64),
    Network("conv1d", "tokens", "rmsprop", 16, 1, batch_size=8, most_steps=800),
    Network("mlp", "classes", "sgd", 32, 3, activation="tanh"),
    Network("mlp", "mse", "decayed", 48, 3, activation="gelu", batch_size=64, most_steps=800),
    Network("mlp", "classes", "lion", 32, 2),
    Network("mlp", "binary", "sgd", 8, 1, activation="sigmoid", inputs=8, most_steps=4000),
    Network("transformer", "classes", "adam", 16, 2, batch_size=8, most_steps=500),
    Network("mlp", "classes", "adam", 0, 0, inputs=64),
    Network("mlp", "mse", "adam", 64, 1, "dropout", batch_size=16),
    Network("mlp", "binary", "rmsprop", 16, 2, batch_size=128, most_steps=1000),
    Network("bag", "classes", "rmsprop", 12, 0),
    Network("mlp", "classes", "adamax", 32, 2, "layer", most_steps=1200),
    Network("mlp", "classes", "nesterov", 128, 2, inputs=64, most_steps=600),
    Network("cnn", "classes", "rmsprop", 8, 2, "pool", batch_size=16, most_steps=500),
    Network("residual", "mse", "adam", 24, 2, "layer", most_steps=1000),
    Network("mlp", "binary", "adadelta", 32, 1),
    Network("mlp", "classes", "adam", 24, 2, batch_size=8, most_steps=12000),
    Network("mlp", "mse", "nadam", 128, 2, inputs=32, most_steps=500),
    Network("mlp", "classes", "lamb", 32, 2, batch_size=64, most_steps=1000),
    Network("mlp", "binary", "momentum", 24, 5, activation="selu", most_steps=1200),
    Network("conv1d", "classes", "adam", 12, 1, batch_size=16, most_steps=800),
    Network("mlp", "mse", "sgd", 32, 2),
    Network("mlp", "binary", "adam", 512, 1, inputs=64, most_steps=300),
    Network("transformer", "tokens", "adam", 24, 1, "layer", "gelu", batch_size=8, most_steps=500),
    Network("factors", "mse", "adagrad", 8, 1),
    Network("mlp", "classes", "adam", 32, 2, activation="sigmoid", batch_size=128, most_steps=800),
    Network("mlp", "mae", "adam", 24, 3, "batch quick", inputs=8, most_steps=1200),
    Network("mlp", "binary", "momentum", 16, 8, inputs=8, most_steps=1000),
    Network("mlp", "mse", "nesterov", 16, 6, inputs=8, most_steps=1000),
    Network("bag", "classes", "adagrad", 12, 1, most_steps=1500),
    Network("bag", "binary", "sgd", 8, 1, most_steps=1500),
    Network("mlp", "mse", "adamax", 32, 2, inputs=8, most_steps=1500),
    Network("cnn", "classes", "adam", 6, 2, "batch", batch_size=16, most_steps=900),
    Network("mlp", "mse", "adam", 32, 2, "batch", inputs=8, most_steps=1200),
    Network("residual", "binary", "rmsprop", 16, 2, "batch", most_steps=900),
)
_TEST_ROWS = 384


@dataclass(frozen=True)
class Mix:
    """Tasks on the first `networks` networks, in turn. Only the learn split sees learning data."""

    networks: int = len(NETWORKS)
    population: int = 8  # Runs on one task share its quirks, so more tasks beat more runs.

    def __str__(self) -> str:
        return "the built-in mix"

    @property
    def _turns(self) -> list[Network]:
        """Quick networks come up three times as often as slow ones."""
        networks = NETWORKS[: self.networks]
        return [*networks, *(net for net in 2 * networks if net.most_steps >= 1000)]

    @property
    def cycle(self) -> int:
        return len(self._turns)

    def for_round(self, number: int) -> "Mix":
        return Mix(min(8 * 2 ** min(number, 8), self.networks))

    def task(self, split: Split, seed: int, index: int) -> Task:
        rng = task_rng(split, seed, index)
        net = self._turns[index % self.cycle]
        kind = rng.choice(["plain", "fine-tune", "stopped"], p=[0.68, 0.17, 0.15])
        epochs = round(log_uniform(rng, 1, 200) if rng.random() < 0.5 else log_uniform(rng, 6, 50))
        steps = log_uniform(rng, net.most_steps / 8, net.most_steps)
        if kind == "fine-tune":
            epochs = round(log_uniform(rng, 2, 25))
            steps = epochs * log_uniform(rng, 2, 20)
        elif kind == "stopped":
            epochs, steps = 40, net.most_steps / 2
        wanted = math.ceil(steps / epochs) * net.batch_size
        source_rows = net.batch_size * net.most_steps // 8 * (kind == "fine-tune")
        val_rows = int(np.clip(wanted * rng.uniform(0.15, 0.6), 64, _TEST_ROWS))

        data = draw_data(net, wanted + val_rows + _TEST_ROWS + source_rows, split != "learn", rng)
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
            start_multiple=10 ** rng.uniform(-2, 2),
            guess_loss=guess_loss(net.head, test[1]),
            seed=int(rng.integers(2**31)),
            validates=rng.random() < 0.7,
        )
        if kind == "stopped":
            least_gain = rng.choice([0, 0, 1e-3]) * (task.guess_loss or 0)
            patience = Patience(int(rng.choice([3, 5, 10, 15])), least_gain)
            epochs = int(rng.choice([40, 100, 1000, 1000]))
            return replace(task, epochs=epochs, validates=True, patience=patience, cut_off=100)
        if kind == "fine-tune":
            passes = math.ceil(net.most_steps / 2 / math.ceil(len(source[0]) / net.batch_size))
            pretraining = replace(task, train=_drift(source, rng), epochs=min(passes, 40))
            return replace(task, pretraining=pretraining, new_head=rng.random() < 0.5)
        return task


def _drift(rows: Rows, rng: np.random.Generator) -> Rows:
    """Make the pretraining inputs somewhat unlike the fine-tuning ones."""
    x, y = rows
    if x.dtype.kind == "f":
        scale, shift = rng.normal(0, rng.choice([0, 0.15, 0.4]), (2, *x.shape[1:]))
        x = (x + scale * (x - x.mean(axis=0)) + shift * x.std(axis=0)).astype("float32")
    return x, y
