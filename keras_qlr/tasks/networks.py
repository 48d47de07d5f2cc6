"""A small compiled model, described by plain values."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import keras
from keras import layers

from keras_qlr.tasks.bodies import FAMILIES, Body

__all__ = ["IMAGE_SIDE", "SEQUENCE_LENGTH", "Network", "build_network"]

IMAGE_SIDE = 10
SEQUENCE_LENGTH = 12

_OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "momentum": ("sgd", {"momentum": 0.9}),
    "nesterov": ("sgd", {"momentum": 0.9, "nesterov": True}),
    "decayed": ("adamw", {"weight_decay": 0.05}),
    "clipped": ("adam", {"global_clipnorm": 1.0}),
}


@dataclass(frozen=True)
class Network(Body):
    """A body with a head and an optimizer.

    `head` is binary, classes, tokens (a class at each position), mse, mae, or one of two bounded
    losses on a sigmoid: brier (its squared error) and dice.
    """

    head: str = "classes"
    optimizer: str = "adam"
    inputs: int = 16  # The columns of a table.
    classes: int = 10
    batch_size: int = 32
    most_steps: int = 2000  # Keeps the slow networks from taking up the learning time.


@lru_cache(32)
def build_network(net: Network) -> keras.Model:
    """Build and compile a network, the same way in every process."""
    keras.utils.set_random_seed(0)
    shapes = {"table": (net.inputs,), "image": (IMAGE_SIDE, IMAGE_SIDE, 1), "pairs": (2,)}
    shape = shapes.get(net.reads, (SEQUENCE_LENGTH,))
    inputs = keras.Input(shape, dtype="int32" if net.vocabulary else "float32")
    x = FAMILIES[net.family].build(net, inputs)
    if len(x.shape) > 2 and net.head not in ("tokens", "dice"):
        x = net.summarise(x)
    units = {"classes": net.classes, "tokens": net.vocabulary}.get(net.head, 1)
    bounded = net.head in ("brier", "dice")
    model = keras.Model(inputs, layers.Dense(units, "sigmoid" if bounded else None)(x))
    losses = {
        "binary": keras.losses.BinaryCrossentropy(from_logits=True),
        "brier": "mse",
        "dice": keras.losses.Dice(),
        **dict.fromkeys(("classes", "tokens"), keras.losses.SparseCategoricalCrossentropy(True)),
    }
    name, config = _OPTIMIZERS.get(net.optimizer, (net.optimizer, {}))
    model.compile(type(keras.optimizers.get(name))(**config), losses.get(net.head, net.head))
    return model
