"""Epochs a second of the engine and of `learn`, beside loops of `fit`.

    python -m benchmarks.speed              # on the backend that KERAS_BACKEND names
    python -m benchmarks.speed --scaling    # time and memory against rows and rounds

An epoch is 16 steps of 32 rows and a validation pass. Run it on an idle machine.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
from keras import layers

from keras_qlr import learn_policy, load_policy
from keras_qlr.data_files.datasets import read_dataset
from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine
from keras_qlr.jobs.workers import open_executor
from keras_qlr.learning.runs import Runs
from keras_qlr.policy.chooser import Chooser
from keras_qlr.tasks.task import Task

EPOCHS = 30
MODELS: dict[str, tuple[tuple[int, ...], Callable[[], list[keras.Layer]]]] = {
    "Dense 16": ((8,), lambda: [layers.Dense(16, "relu")]),
    "Dense 64 x 2": ((8,), lambda: [layers.Dense(64, "relu"), layers.Dense(64, "relu")]),
    "BatchNorm, Dropout": (
        (8,),
        lambda: [layers.Dense(32, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)],
    ),
    "Conv2D 8": ((8, 8, 1), lambda: [layers.Conv2D(8, 3, activation="relu"), layers.Flatten()]),
    "GRU 16": ((8, 8), lambda: [layers.GRU(16)]),
}


def build(name: str, **options: Any) -> keras.Model:
    shape, body = MODELS[name]
    model = keras.Sequential([keras.Input(shape), *body(), layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", **options)
    return model


def make_rows(name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, *MODELS[name][0])).astype("float32")
    return x, (
        x.reshape(rows, -1)[:, -4:].sum(axis=1, keepdims=True) > rng.normal(size=(rows, 1))
    ).astype("float32")


def warm_seconds(work: Callable[[], object]) -> float:
    """The better of two timings, after a first call that compiles."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def fit_speed(name: str, expert: bool) -> float:
    model = build(name, jit_compile=True, steps_per_execution=16) if expert else build(name)
    options = {
        "validation_data": make_rows(name, 128),
        "validation_batch_size": 128 if expert else 32,
    }
    return 10 / warm_seconds(
        partial(model.fit, *make_rows(name, 512), epochs=10, verbose=0, **options)
    )


def engine_speed(name: str) -> float:
    model, held = build(name), make_rows(name, 128)
    task = Task(model, make_rows(name, 512), held, held, 32, EPOCHS, 1, 0.7, 0)
    episode = Episode(Engine(model), task, 32)
    return 32 * EPOCHS / warm_seconds(partial(episode.scores, [load_policy()] * 32))


def learn_speed(name: str, seconds: float) -> float:
    """A whole job: building, compiling, exploring, fitting tables, validating and testing."""
    x, y = make_rows(name, 1200)  # Leaves about 512 rows for a run to train on.
    steps, control = [], Episode.control

    def counted(episode: Episode, chooser: Chooser, record: bool = True) -> Runs:
        """Counts distinct runs only: not a population's padding, nor the final baselines."""
        runs = episode.size if record else len(set(map(id, chooser.policies)))
        steps.append(runs * episode.task.epochs * episode.task.epoch_steps)
        return control(episode, chooser, record)

    began = time.perf_counter()
    with patch.object(Episode, "control", counted):
        learn_policy(partial(build, name), x, y, minutes=seconds / 60, epochs=EPOCHS, verbose=0)
    return sum(steps) / 16 / (time.perf_counter() - began)


def learn_cost(rows: int, rounds: int) -> tuple[float, float, float]:
    """Seconds to read a table and to learn on it, and this process's peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        table = np.hstack(make_rows("Dense 16", rows))
        np.savetxt(path, table, "%.5f", ",", header=",".join("abcdefghy"), comments="")
        began = time.perf_counter()
        dataset = read_dataset(str(path), "y")
    read = time.perf_counter()
    build_model = partial(build, "Dense 16")
    learn_policy(build_model, dataset.x, dataset.y, rounds=rounds, epochs=1, verbose=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return read - began, time.perf_counter() - read, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each learning job")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--scaling", action="store_true")
    args = parser.parse_args()
    if args.scaling:
        print("| Rows | Rounds | Reading, s | Learning, s | Peak MiB |\n" + "|---" * 5 + "|")
        for rows, rounds in ((10_000, 1), (100_000, 1), (1_000_000, 1), (10_000, 10)):
            with open_executor(2) as fresh_process:
                read, learn, peak = fresh_process.submit(learn_cost, rows, rounds).result()
            print(f"| {rows:,} | {rounds} | {read:.1f} | {learn:.0f} | {peak:.0f} |", flush=True)
        return
    print(f"Epochs a second on {keras.backend.backend()}\n")
    print("| Model | `fit` | Expert's `fit` | Engine | `learn` |\n|---|---|---|---|---|")
    for name in args.models:
        speeds = [fit_speed(name, False), fit_speed(name, True), engine_speed(name)]
        speeds.append(learn_speed(name, args.seconds))
        print(f"| {name} | " + " | ".join(f"{speed:,.0f}" for speed in speeds) + " |", flush=True)


if __name__ == "__main__":
    main()
