"""The networks of the sixteen, and parts that the other workloads share."""

from collections.abc import Sequence

import keras
from keras import layers

from .data import ALPHABET, CONTEXT_CHARACTERS, PASSAGE_WORDS, VOCABULARY_SIZE

IMAGE = (14, 14, 1)


def mlp(
    shape: tuple[int, ...], widths: Sequence[int], outputs: int, activation: str = "relu"
) -> keras.Model:
    """Dense layers on flattened inputs."""
    hidden = [layers.Dense(width, activation) for width in widths]
    return keras.Sequential([keras.Input(shape), layers.Flatten(), *hidden, layers.Dense(outputs)])


def stack(
    shape: tuple[int, ...], *parts: keras.Layer, dtype: str | None = None
) -> keras.Sequential:
    """Layers in sequence, built."""
    return keras.Sequential([keras.Input(shape, dtype=dtype), *parts])


def cnn(classes: int) -> keras.Model:
    """Two strided convolutions and a dense layer with dropout."""
    return keras.Sequential(
        [
            keras.Input(IMAGE),
            layers.Conv2D(16, 4, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dense(64, "relu"),
            layers.Dropout(0.1),
            layers.Dense(classes),
        ]
    )


def resnet(classes: int, width: int = 16) -> keras.Model:
    """A strided stem and two residual blocks, with BatchNorm after each convolution."""

    def convolve(x: keras.KerasTensor, size: int = 3, strides: int = 1) -> keras.KerasTensor:
        x = layers.Conv2D(width, size, strides=strides, padding="same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    inputs = keras.Input(IMAGE)
    x = layers.ReLU()(convolve(inputs, size=5, strides=4))
    for _ in range(2):
        x = layers.ReLU()(x + convolve(layers.ReLU()(convolve(x))))
    return keras.Model(inputs, layers.Dense(classes)(layers.Flatten()(x)))


def gru() -> keras.Model:
    """A recurrent character model."""
    return keras.Sequential(
        [
            keras.Input((CONTEXT_CHARACTERS,), dtype="int32"),
            layers.Embedding(len(ALPHABET), 16),
            layers.GRU(48, return_sequences=True),
            layers.Dense(len(ALPHABET)),
        ]
    )


class Positions(layers.Layer):
    """Adds a learned vector to each position."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.vectors = self.add_weight(shape=input_shape[1:], initializer="uniform")

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return x + self.vectors


def post_norm_block(
    x: keras.KerasTensor, causal: bool = False, context: keras.KerasTensor | None = None
) -> keras.KerasTensor:
    """A transformer block, normalised after each residual sum. It may attend to a context too."""
    width = x.shape[-1]
    attended = layers.MultiHeadAttention(2, width // 2)(x, x, use_causal_mask=causal)
    x = layers.LayerNormalization()(x + attended)
    if context is not None:
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, width // 2)(x, context))
    return layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(2 * width, "relu")(x)))


def transformer(blocks: int = 1, width: int = 32) -> keras.Model:
    """A causal character model."""
    inputs = keras.Input((CONTEXT_CHARACTERS,), dtype="int32")
    x = Positions()(layers.Embedding(len(ALPHABET), width)(inputs))
    for _ in range(blocks):
        x = post_norm_block(x, causal=True)
    return keras.Model(inputs, layers.Dense(len(ALPHABET))(x))


def bag_of_embeddings(classes: int) -> keras.Model:
    """A linear classifier on the mean of a passage's word vectors."""
    return keras.Sequential(
        [
            keras.Input((PASSAGE_WORDS,), dtype="int32"),
            layers.Embedding(VOCABULARY_SIZE, 16),
            layers.GlobalAveragePooling1D(),
            layers.Dense(classes),
        ]
    )
