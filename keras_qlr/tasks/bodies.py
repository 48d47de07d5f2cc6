"""The families of network that the mix is made of: all the layers before the head."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import layers, ops

__all__ = ["FAMILIES", "Body"]

_VOCABULARIES = {"tokens": 32, "words": 400, "pairs": 200}


@dataclass(frozen=True)
class Body:
    """`extras` may name batch or layer (the two normalisations), quick (batch statistics that lag
    less than by default), post (normalise after a residual sum), dropout, l2, pool and no-bias."""

    family: str = "mlp"
    width: int = 32
    depth: int = 2
    extras: str = ""
    activation: str = "relu"
    initializer: str = "glorot_uniform"

    @property
    def reads(self) -> str:
        return FAMILIES[self.family].reads

    @property
    def vocabulary(self) -> int:
        """0 where the inputs are not whole numbers."""
        return _VOCABULARIES.get(self.reads, 0)

    def layer(self, kind: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A layer that has a kernel."""
        return kind(
            *arguments,
            use_bias="no-bias" not in self.extras,
            kernel_initializer=self.initializer,
            kernel_regularizer=keras.regularizers.L2(1e-3) if "l2" in self.extras else None,
            **options,
        )

    def dense(self, x: Any, units: int | None = None) -> Any:
        return self.layer(layers.Dense, units or self.width)(x)

    def embed(self, x: Any) -> Any:
        return layers.Embedding(self.vocabulary, self.width)(x)

    def normalise(self, x: Any) -> Any:
        if "batch" in self.extras:
            return layers.BatchNormalization(momentum=0.9 if "quick" in self.extras else 0.99)(x)
        return layers.LayerNormalization()(x) if "layer" in self.extras else x

    def finish(self, x: Any) -> Any:
        x = layers.Activation(self.activation)(self.normalise(x))
        return layers.Dropout(0.25)(x) if "dropout" in self.extras else x

    def add_branch(self, x: Any, branch: Callable[[Any], Any]) -> Any:
        if "post" in self.extras:
            return self.normalise(x + branch(x))
        return x + branch(self.normalise(x))

    def feed_forward(self, x: Any) -> Any:
        return self.dense(layers.Activation(self.activation)(self.dense(x, 2 * self.width)))

    def summarise(self, x: Any) -> Any:
        """One vector for a whole image or sequence."""
        if self.family in ("lstm", "gru", "rnn"):
            return x[:, -1]
        if "pool" in self.extras:
            return keras.ops.mean(x, axis=tuple(range(1, len(x.shape) - 1)))
        return layers.Flatten()(x)


def _mlp(body: Body, x: Any) -> Any:
    for _ in range(body.depth):
        x = body.finish(body.dense(x))
    return x


def _residual(body: Body, x: Any) -> Any:
    x = body.dense(x)
    for _ in range(body.depth):
        x = body.add_branch(x, body.feed_forward)
    return x


def _concatenated(body: Body, x: Any) -> Any:
    for _ in range(body.depth):
        x = layers.Concatenate()([x, body.finish(body.dense(x))])
    return x


def _hourglass(body: Body, x: Any) -> Any:
    for _ in range(body.depth):
        x = body.finish(body.dense(body.finish(body.dense(x, max(body.width // 4, 6)))))
    return x


class _Conv2D(layers.Conv2D):
    """With "same" padding, as one matrix product. On a CPU and with a few channels, that is several
    times faster than XLA's convolution."""

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        size, stride, side = kernel.shape[0], self.strides[0], inputs.shape[1]
        margin = (size - stride) // 2, (size - stride + 1) // 2
        padded = ops.pad(inputs, [(0, 0), margin, margin, (0, 0)])
        spans = [slice(i, i + side - stride + 1, stride) for i in range(size)]
        patches = ops.concatenate(
            [padded[:, down, across] for down in spans for across in spans], -1
        )
        return ops.matmul(patches, ops.reshape(kernel, (-1, kernel.shape[-1])))


def _cnn(body: Body, x: Any) -> Any:
    for i in range(body.depth):
        strides = 2 if i == 0 else 1
        x = body.finish(body.layer(_Conv2D, body.width * (i + 1), 3, strides, "same")(x))
    return x


def _separable(body: Body, x: Any) -> Any:
    x = body.finish(body.layer(layers.Conv2D, body.width, 3, 2)(x))
    for _ in range(body.depth):
        x = body.finish(body.dense(layers.DepthwiseConv2D(3, padding="same")(x), 2 * body.width))
    return x


def _segmenter(body: Body, x: Any) -> Any:
    small = body.finish(body.layer(_Conv2D, body.width, 3, 2, "same")(x))
    large = body.finish(body.layer(layers.Conv2DTranspose, body.width, 2, 2)(small))
    return _mlp(body, layers.Concatenate()([large, x]))


def _conv1d(body: Body, x: Any) -> Any:
    x = body.embed(x)
    for _ in range(body.depth):
        x = body.finish(body.layer(layers.Conv1D, body.width, 3, padding="causal")(x))
    return x


def _recurrent(kind: Callable[..., Any], body: Body, x: Any) -> Any:
    x = body.embed(x)
    for _ in range(body.depth):
        x = kind(body.width, return_sequences=True)(x)
    return x


class _Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="uniform", name="embeddings")

    def call(self, x: Any) -> Any:
        return x + self.table


def _transformer(body: Body, x: Any) -> Any:
    def attend(x: Any) -> Any:
        return layers.MultiHeadAttention(2, body.width // 2)(x, x, use_causal_mask=True)

    x = _Positions()(body.embed(x))
    for _ in range(body.depth):
        x = body.add_branch(body.add_branch(x, attend), body.feed_forward)
    return x


def _bag(body: Body, x: Any) -> Any:
    return _mlp(body, layers.GlobalAveragePooling1D()(body.embed(x)))


def _factors(body: Body, x: Any) -> Any:
    x = body.embed(x)
    return _mlp(body, layers.Concatenate()([x[:, 0] * x[:, 1], x[:, 0], x[:, 1]]))


class Family(NamedTuple):
    build: Callable[[Body, Any], Any]
    reads: str  # table, image, tokens, words or pairs.
    widths: tuple[int, int]
    depths: tuple[int, ...]  # Repeats are drawn more often.
    cost: float  # Of a step, for each unit of depth x width^2 x batch size, against an MLP's.
    share: float  # Among the learning families, or among the others.
    held_out: bool = False


FAMILIES = {
    "mlp": Family(_mlp, "table", (10, 256), (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 6, 9, 12), 1, 38),
    "residual": Family(_residual, "table", (12, 48), (1, 2, 3, 4, 6), 4, 12),
    "cnn": Family(_cnn, "image", (4, 10), (1, 2, 2, 3), 600, 9),
    "segmenter": Family(_segmenter, "image", (4, 8), (1, 1, 2), 1500, 2),
    "conv1d": Family(_conv1d, "tokens", (10, 24), (1, 1, 2, 3), 80, 4),
    "transformer": Family(_transformer, "tokens", (12, 32), (1, 1, 2, 2, 3, 4), 130, 10),
    "lstm": Family(partial(_recurrent, layers.LSTM), "tokens", (12, 40), (1, 1, 2), 80, 6),
    "rnn": Family(partial(_recurrent, layers.SimpleRNN), "tokens", (16, 64), (1, 2), 25, 6),
    "bag": Family(_bag, "words", (8, 24), (0, 1, 1, 2), 10, 7),
    "factors": Family(_factors, "pairs", (6, 16), (0, 0, 1), 6, 6),
    "concatenated": Family(_concatenated, "table", (8, 64), (1, 2, 3, 5), 2, 3, True),
    "hourglass": Family(_hourglass, "table", (24, 128), (1, 1, 2, 3), 1, 3, True),
    "separable": Family(_separable, "image", (4, 10), (1, 2), 400, 1, True),
    "gru": Family(partial(_recurrent, layers.GRU), "tokens", (12, 40), (1, 1, 2), 70, 2, True),
}
