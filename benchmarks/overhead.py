"""What the callback costs in time and memory, on the backend that KERAS_BACKEND names.

    python -m benchmarks.overhead

Time is that spent inside the callback's hooks, which two separate runs would be too noisy to show.
Memory is what NumPy and Python still hold for it after a step. Run it on an idle machine.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_qlr import QLearningRateScheduler, RulePolicy

# Width and steps an epoch, by the number of weights. Each epoch takes a second or more.
SIZES = {"10 thousand": (70, 4000), "5 million": (1580, 80), "50 million": (5000, 25)}
HOOKS = ("train_begin", "epoch_begin", "train_batch_begin", "test_begin", "epoch_end", "train_end")


def measure(width: int, steps: int, epochs: int) -> str:
    dense = [keras.layers.Dense(width, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((width,)), *dense, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    x = np.random.default_rng(0).normal(size=(32 * steps, width)).astype("float32")
    data = (x, x[:, :8].sum(axis=1, keepdims=True))
    options = {"validation_data": (data[0][:64], data[1][:64]), "verbose": 0}
    model.fit(data[0][:64], data[1][:64], **options)  # Compiles.
    traces = getattr(model.train_function, "experimental_get_tracing_count", lambda: 0)
    traced = traces()

    callback, spent = QLearningRateScheduler(), []

    def timed(hook: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            began = time.perf_counter()
            hook(*args, **kwargs)
            spent.append(time.perf_counter() - began)

        return call

    for name in HOOKS:
        setattr(callback, f"on_{name}", timed(getattr(callback, f"on_{name}")))
    # Waiting for each step here keeps a backend's queued work from being charged to the callback.
    wait = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
    began = time.perf_counter()
    model.fit(*data, epochs=epochs, callbacks=[callback, wait], **options)
    wall = time.perf_counter() - began

    held: list[int] = []  # After each of an epoch's two steps.
    # Not at epoch ends: until its next step, JAX may keep the arrays of an undo as its weights.
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: held.append(tracemalloc.get_traced_memory()[0])
    )
    calm = QLearningRateScheduler(RulePolicy(()), max_lr=1e-9)
    tracemalloc.start()
    model.fit(data[0][:64], data[1][:64], epochs=6, callbacks=[calm, watch], verbose=0)
    tracemalloc.stop()
    copy = sum(4 * np.prod(v.shape) for v in (*model.weights, *model.optimizer.variables))
    memory = " | ".join(f"{size / 2**20:.1f}" for size in (copy, held[3], held[-1]))
    return f"{wall / epochs:.1f} | {sum(spent) / wall:.1%} | {traces() - traced} | {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs
    print(
        "| Backend | Weights | Seconds an epoch | Callback's share | Retraces "
        "| One copy, MiB | Held, epoch 2 | Held, epoch 6 |"
    )
    print("|---" * 8 + "|")
    for name, size in SIZES.items():
        print(f"| {keras.backend.backend()} | {name} | {measure(*size, epochs)} |", flush=True)


if __name__ == "__main__":
    main()
