"""What the callback costs in time and memory, on the backend that KERAS_BACKEND names.

    python -m benchmarks.overhead
    python -m benchmarks.overhead --real    # the real fine-tunes; needs the `fine-tune` extra
    python -m benchmarks.overhead --large   # models that keep a GPU busy

Time is that spent inside the callback's hooks, which two separate runs would be too noisy to show.
Memory is what NumPy and Python still hold for it after a step. Run it on an idle machine.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers

from benchmarks.quality.trainer import Trainer
from benchmarks.quality.workloads import WORKLOADS
from keras_qlr import QLearningRateScheduler, RulePolicy
from keras_qlr.model.ownership import Ownership
from keras_qlr.model.snapshot import Snapshot

type Job = tuple[keras.Model, np.ndarray, np.ndarray]
HOOKS = ("train_begin", "epoch_begin", "train_batch_begin", "test_begin", "epoch_end", "train_end")


class Stopwatch:
    """Makes callbacks for a `fit`, and adds up the time inside the scheduler."""

    seconds = 0.0

    def callbacks(self) -> list[keras.callbacks.Callback]:
        callback = QLearningRateScheduler()
        for name in HOOKS:
            setattr(callback, f"on_{name}", self._timed(getattr(callback, f"on_{name}")))
        # Waiting for each step keeps a backend's queued work from being charged to the callback.
        return [callback, keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: None)]

    def _timed(self, hook: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            began = time.perf_counter()
            hook(*args, **kwargs)
            self.seconds += time.perf_counter() - began

        return call


def dense(width: int, steps: int, frozen: bool = False) -> Job:
    hidden = [layers.Dense(width, "relu", trainable=not frozen) for _ in range(2)]
    x = np.random.default_rng(0).normal(size=(32 * steps, width)).astype("float32")
    model = keras.Sequential([keras.Input((width,)), *hidden, layers.Dense(1)])
    return model, x, x[:, :8].sum(axis=1, keepdims=True)


def encoder(width: int, blocks: int, steps: int) -> Job:
    """A transformer on rows of 128 tokens."""
    tokens = keras.Input((128,), dtype="int32")
    state = layers.Embedding(30_000, width)(tokens)
    for _ in range(blocks):
        normed = layers.LayerNormalization()(state)
        state += layers.MultiHeadAttention(width // 64, 64)(normed, normed)
        hidden = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(state))
        state += layers.Dense(width)(hidden)
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(state))
    x = np.random.default_rng(0).integers(1000, size=(32 * steps, 128), dtype="int32")
    return keras.Model(tokens, layers.Dense(1)(pooled)), x, (x.mean(1, keepdims=True) - 500) / 25


SIZES = {  # Each epoch takes about a second or more on two cores.
    "10 thousand": partial(dense, 70, steps=4000),
    "5 million": partial(dense, 1580, steps=80),
    "50 million": partial(dense, 5000, steps=25),
    "50 million, frozen": partial(dense, 5000, steps=25, frozen=True),
}
LARGE = {
    "5 million": partial(dense, 1580, steps=2000),
    "50 million": partial(dense, 5000, steps=1000),
    "108 million, transformer": partial(encoder, 768, blocks=12, steps=250),
}


def measure(job: Job, epochs: int) -> str:
    model, x, y = job
    model.compile("adam", "mse")
    options = {"validation_data": (x[:64], y[:64]), "verbose": 0}
    model.fit(x[:64], y[:64], **options)  # Compiles.

    watch, began = Stopwatch(), time.perf_counter()
    model.fit(x, y, epochs=epochs, callbacks=watch.callbacks(), **options)
    wall = time.perf_counter() - began

    held: list[int] = []  # Not at epoch ends: JAX may then keep an undo's arrays as its weights.
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: held.append(tracemalloc.get_traced_memory()[0])
    )
    calm = QLearningRateScheduler(RulePolicy(()), max_lr=1e-9)
    tracemalloc.start()
    model.fit(x[:64], y[:64], epochs=6, callbacks=[calm, note], verbose=0)
    tracemalloc.stop()
    copy = Snapshot(model, Ownership(model, False), momentum=False)
    memory = (sum(value.nbytes for value in copy.values.values()), max(held))
    sizes = " | ".join(f"{size / 2**20:.1f}" for size in memory)
    return f"{wall / epochs:.1f} | {watch.seconds / wall:.1%} | {sizes}"


def measure_real(name: str) -> str:
    trainer, watch = Trainer(WORKLOADS[name]), Stopwatch()
    trainer.run(0, epochs=1)  # Compiles.
    outcome = trainer.run(0, callbacks=watch.callbacks)
    return f"{outcome.seconds / outcome.epochs:.1f} | {watch.seconds / outcome.seconds:.1%} | - | -"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--large", action="store_true")
    args, backend = parser.parse_args(), keras.backend.backend()
    print("| Backend | Weights | Seconds an epoch | Callback's share | One copy | Most held |")
    print("|---" * 6 + "|")
    sizes = LARGE if args.large else SIZES
    for name in ("resnet18", "minilm", "distilgpt2-lora") if args.real else sizes:
        row = measure_real(name) if args.real else measure(sizes[name](), args.epochs)
        print(f"| {backend} | {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
