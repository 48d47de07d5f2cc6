"""The model families that policies learn on. Recurrent networks and autoencoders are held out."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import keras
from keras import layers

__all__ = ["IMAGE_SIDE", "SEQUENCE_LENGTH", "VOCABULARY", "Network", "build_network"]

IMAGE_SIDE = 10
SEQUENCE_LENGTH = 12
VOCABULARY = {"transformer": 32, "conv1d": 32, "bag": 400, "factors": 200}

_OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "momentum": ("sgd", {"momentum": 0.9}),
    "nesterov": ("sgd", {"momentum": 0.9, "nesterov": True}),
    "decayed": ("adamw", {"weight_decay": 0.05}),
}


@dataclass(frozen=True)
class Network:
    """A compiled model as plain values.

    `family` is mlp, residual, cnn, conv1d, transformer, bag or factors. `head` is binary, classes,
    tokens (a class at each position), mse or mae. `extras` may name batch, layer (the two
    normalisations), quick (batch statistics that lag less than by default), dropout, l2 and pool.
    """

    family: str
    head: str
    optimizer: str
    width: int
    depth: int
    extras: str = ""
    activation: str = "relu"
    inputs: int = 16
    classes: int = 10
    batch_size: int = 32
    most_steps: int = 2000  # Keeps the slow networks from taking up the learning time.


@cache
def build_network(net: Network) -> keras.Model:
    """Build and compile a network, once in each process and the same way in all."""
    keras.utils.set_random_seed(0)
    if net.family in VOCABULARY:
        inputs = keras.Input((2 if net.family == "factors" else SEQUENCE_LENGTH,), dtype="int32")
    else:
        inputs = keras.Input((IMAGE_SIDE, IMAGE_SIDE, 1) if net.family == "cnn" else (net.inputs,))
    units = {"classes": net.classes, "tokens": VOCABULARY["transformer"]}.get(net.head, 1)
    model = keras.Model(inputs, layers.Dense(units)(_BODIES[net.family](net, inputs)))
    if net.head == "binary":
        loss = keras.losses.BinaryCrossentropy(from_logits=True)
    else:
        loss = net.head if units == 1 else keras.losses.SparseCategoricalCrossentropy(True)
    name, config = _OPTIMIZERS.get(net.optimizer, (net.optimizer, {}))
    model.compile(type(keras.optimizers.get(name))(**config), loss)
    return model


def _finish(net: Network, x: Any) -> Any:
    if "batch" in net.extras:
        x = layers.BatchNormalization(momentum=0.9 if "quick" in net.extras else 0.99)(x)
    if "layer" in net.extras:
        x = layers.LayerNormalization()(x)
    x = layers.Activation(net.activation)(x)
    return layers.Dropout(0.25)(x) if "dropout" in net.extras else x


def _mlp(net: Network, x: Any) -> Any:
    penalty = keras.regularizers.L2(1e-3) if "l2" in net.extras else None
    for _ in range(net.depth):
        x = _finish(net, layers.Dense(net.width, kernel_regularizer=penalty)(x))
    return x


def _residual(net: Network, x: Any) -> Any:
    x = layers.Dense(net.width)(x)
    for _ in range(net.depth):
        x = x + layers.Dense(net.width)(_finish(net, layers.Dense(net.width)(x)))
    return x


def _cnn(net: Network, x: Any) -> Any:
    for i in range(net.depth):
        x = _finish(net, layers.Conv2D(net.width * (i + 1), 3, strides=2 if i == 1 else 1)(x))
    return layers.GlobalAveragePooling2D()(x) if "pool" in net.extras else layers.Flatten()(x)


def _conv1d(net: Network, x: Any) -> Any:
    x = layers.Embedding(VOCABULARY[net.family], net.width)(x)
    for _ in range(net.depth):
        x = _finish(net, layers.Conv1D(net.width, 3, padding="causal")(x))
    return x if net.head == "tokens" else layers.Flatten()(x)


class _Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="uniform", name="embeddings")

    def call(self, x: Any) -> Any:
        return x + self.table


def _transformer(net: Network, x: Any) -> Any:
    def block(x: Any, branch: Any) -> Any:
        norm = layers.LayerNormalization()
        return x + branch(norm(x)) if "layer" in net.extras else norm(x + branch(x))

    def attend(x: Any) -> Any:
        attention = layers.MultiHeadAttention(2, net.width // 2)
        return attention(x, x, use_causal_mask=net.head == "tokens")

    def expand(x: Any) -> Any:
        return layers.Dense(net.width)(layers.Dense(2 * net.width, net.activation)(x))

    x = _Positions()(layers.Embedding(VOCABULARY[net.family], net.width)(x))
    for _ in range(net.depth):
        x = block(block(x, attend), expand)
    return x if net.head == "tokens" else layers.GlobalAveragePooling1D()(x)


def _bag(net: Network, x: Any) -> Any:
    x = layers.Embedding(VOCABULARY[net.family], net.width)(x)
    return _mlp(net, layers.GlobalAveragePooling1D()(x))


def _factors(net: Network, x: Any) -> Any:
    x = layers.Embedding(VOCABULARY[net.family], net.width)(x)
    return _mlp(net, layers.Concatenate()([x[:, 0] * x[:, 1], x[:, 0], x[:, 1]]))


_BODIES = {
    "mlp": _mlp,
    "residual": _residual,
    "cnn": _cnn,
    "conv1d": _conv1d,
    "transformer": _transformer,
    "bag": _bag,
    "factors": _factors,
}
