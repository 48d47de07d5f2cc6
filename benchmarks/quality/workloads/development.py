"""The small workloads of the development half, whose runs may be studied."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops, optimizers

from . import data, models
from .data import Rows
from .models import IMAGE, stack
from .objectives import CLASSES, MASKS, OWN_STEP, RARE_CLASS, VALUES, YES_OR_NO
from .own_step import OwnStep
from .workload import Workload

_PLUS = 10  # The token after the ten digits.
_USERS, _FILMS = 300, 200
_REVIEW_WORDS = 48


def _sums() -> Rows:
    """Every sum of two numbers under 100, digit by digit."""
    a, b = np.divmod(np.arange(100 * 100, dtype="int32"), 100)
    question = [a // 10, a % 10, np.full_like(a, _PLUS), b // 10, b % 10]
    return np.column_stack(question), (a + b)[:, None] // np.array([100, 10, 1], "int32") % 10


def _encoder_decoder() -> keras.Model:
    return stack(
        (5,),
        layers.Embedding(_PLUS + 1, 16),
        layers.LSTM(48),
        layers.RepeatVector(3),
        layers.LSTM(48, return_sequences=True),
        layers.Dense(10),
        dtype="int32",
    )


def _simple_rnn() -> keras.Model:
    first, second = layers.SimpleRNN(48, return_sequences=True), layers.SimpleRNN(48)
    return stack(IMAGE, layers.Reshape(IMAGE[:2]), first, second, layers.Dense(10))


def _mobilenet() -> keras.Model:
    parts = [layers.Conv2D(8, 4, strides=2, use_bias=False)]
    for width, strides in ((16, 2), (32, 1)):
        parts.append(layers.DepthwiseConv2D(3, strides, "same", use_bias=False))
        parts.append(layers.Conv2D(width, 1, use_bias=False))
    normalised = [x for part in parts for x in (part, layers.BatchNormalization(), layers.ReLU(6))]
    return stack(IMAGE, *normalised, layers.GlobalAveragePooling2D(), layers.Dense(10))


def _small_discs(rows: int = 2000) -> Rows:
    """A disc, which is the mask, and a square as bright, in noise."""
    rng = np.random.default_rng(0)
    down, across = np.mgrid[:16, :16]
    a, b, c, d = rng.uniform(3, 13, (4, rows, 1, 1))
    disc = np.hypot(down - a, across - b) < rng.uniform(1.5, 3.2, (rows, 1, 1))
    square = (np.abs(down - c) < 1.2) & (np.abs(across - d) < 1.2)
    image = (disc | square) + rng.normal(0, 0.45, disc.shape)
    return image[..., None].astype("float32"), disc[..., None].astype("float32")


def _unet() -> keras.Model:
    down = partial(layers.Conv2D, kernel_size=3, strides=2, padding="same", activation="relu")
    up = partial(layers.Conv2DTranspose, kernel_size=2, strides=2, activation="relu")
    image = keras.Input((16, 16, 1))
    half = down(8)(image)
    x = layers.Concatenate()([up(8)(down(16)(half)), half])
    x = layers.Concatenate()([up(8)(x), image])
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(x))


def _ratings() -> Rows:
    """Every user's rating of every film, from 0 to 1, made of four tastes and noise."""
    rng = np.random.default_rng(0)
    users, films = np.divmod(np.arange(_USERS * _FILMS, dtype="int32"), _FILMS)
    tastes, traits = rng.normal(0, 0.7, (_USERS, 4)), rng.normal(0.2, 0.7, (_FILMS, 4))
    score = (tastes[users] * traits[films]).sum(axis=1) + rng.normal(0, 0.4, len(users))
    stars = np.clip(np.round(3 + score), 1, 5)
    return np.column_stack([users, films]), ((stars[:, None] - 1) / 4).astype("float32")


def _factorisation() -> keras.Model:
    pairs = keras.Input((2,), dtype="int32")
    vectors, biases = [], []
    for column, count in enumerate((_USERS, _FILMS)):
        table = layers.Embedding(count, 16, "he_normal", keras.regularizers.L2(1e-6))
        vectors.append(table(pairs[:, column]))
        biases.append(layers.Embedding(count, 1)(pairs[:, column]))
    return keras.Model(pairs, ops.sigmoid(layers.Dot(1)(vectors) + biases[0] + biases[1]))


class _Latent(layers.Layer):
    """Draws a code, and gives its KL cost: weighted in training, and whole otherwise."""

    def __init__(self) -> None:
        super().__init__(name="latent")
        self.kl_weight = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.noise = keras.random.SeedGenerator()

    def call(self, x: Any, training: bool = False) -> Any:
        mean, log_variance = ops.split(x, 2, axis=1)
        cost = ops.sum(mean**2 + ops.exp(log_variance) - log_variance - 1, axis=1) / 2
        noise = keras.random.normal(ops.shape(mean), seed=self.noise)
        return mean + ops.exp(log_variance / 2) * noise, cost * (self.kl_weight if training else 1)


def _vae() -> keras.Model:
    pixels = keras.Input((196,))
    code, cost = _Latent()(layers.Dense(16)(layers.Dense(96, "relu")(pixels)))
    drawn = layers.Dense(196, "sigmoid")(layers.Dense(96, "relu")(code))
    return OwnStep(pixels, 10 * ops.sum(ops.square(drawn - pixels), axis=1) + cost)


def _mean_image(known: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return 10 * np.square(unseen - known.mean(axis=0)).sum(axis=1)


def _kl_ramp(model: keras.Model) -> list[keras.callbacks.Callback]:
    def ramp(epoch: int, logs: object) -> None:
        model.get_layer("latent").kl_weight.assign(min(epoch / 12, 1.0))

    return [keras.callbacks.LambdaCallback(on_epoch_begin=ramp)]


def _one_letter() -> Rows:
    x, letter = data.letters()
    return x, (letter == 7).astype("int32")[:, None]


def _dropout_mlp() -> keras.Model:
    hidden = [x for _ in range(2) for x in (layers.Dense(64, "relu"), layers.Dropout(0.3))]
    return stack((16,), *hidden, layers.Dense(1, "sigmoid"))


def _parity() -> Rows:
    bits = np.random.default_rng(0).integers(2, size=(10000, 24), dtype="int32")
    return (2 * bits - 1).astype("float32"), bits[:, :4].sum(axis=1) % 2


def _smooth_surface() -> Rows:
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 2)).astype("float32")
    return x, np.sin(3 * x[:, :1]) * np.cos(2 * x[:, 1:]) + x[:, :1] * x[:, 1:]


def _batch_norm_mlp() -> keras.Model:
    hidden = [x for _ in range(3) for x in (layers.Dense(64, "relu"), layers.BatchNormalization())]
    return stack((9,), *hidden, layers.Dense(1))


def _review_words() -> Rows:
    texts, great = data.reviews()
    words = data.numbered([re.findall("[a-z']+", text.lower()) for text in texts])
    return keras.utils.pad_sequences(words, _REVIEW_WORDS, truncating="post"), great[:, None]


def _text_cnn() -> keras.Model:
    return stack(
        (_REVIEW_WORDS,),
        layers.Embedding(data.VOCABULARY_SIZE, 16),
        layers.Dropout(0.5),
        layers.Conv1D(32, 3, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dense(1, "sigmoid"),
        dtype="int32",
    )


_ALL = (
    Workload(
        "post-norm",
        "Four post-norm transformer blocks on the characters of Mansfield Park",
        partial(data.next_characters, "mansfieldpark"),
        partial(models.transformer, blocks=4),
        CLASSES,
        optimizers.Adam,
        epochs=5,
        sizes=(1024, 250, 1000),
        batch_size=16,
    ),
    Workload(
        "addition",
        "LSTM encoder and decoder that add two numbers",
        _sums,
        _encoder_decoder,
        CLASSES,
        optimizers.Adam,
        epochs=10,
        sizes=(3200, 500, 2000),
    ),
    Workload(
        "simple-rnn",
        "Two plain recurrent layers on the rows of Fashion-MNIST",
        data.fashion,
        _simple_rnn,
        CLASSES,
        optimizers.RMSprop,
        epochs=6,
        sizes=(4096, 1000, 3000),
    ),
    Workload(
        "mobilenet",
        "Depthwise convolutions with default BatchNorm, on Fashion-MNIST",
        data.fashion,
        _mobilenet,
        CLASSES,
        optimizers.Adam,
        epochs=6,
        sizes=(2560, 1000, 3000),
    ),
    Workload(
        "unet",
        "U-Net with transposed convolutions and a Dice loss, on small discs",
        _small_discs,
        _unet,
        MASKS,
        optimizers.Adam,
        epochs=12,
        sizes=(640, 250, 1000),
        batch_size=16,
    ),
    Workload(
        "recommender",
        "Matrix factorisation of generated ratings",
        _ratings,
        _factorisation,
        VALUES,
        optimizers.Adam,
        epochs=8,
        sizes=(12800, 3000, 6000),
        batch_size=64,
    ),
    Workload(
        "vae",
        "Variational autoencoder with its own train_step and a ramped KL weight",
        data.fashion_pixels,
        _vae,
        replace(OWN_STEP, guess=_mean_image),
        optimizers.Adam,
        epochs=20,
        sizes=(2560, 1000, 2000),
        batch_size=64,
        callbacks=_kl_ramp,
    ),
    Workload(
        "rare-class",
        "MLP with dropout and class weights: one letter in 26",
        _one_letter,
        _dropout_mlp,
        RARE_CLASS,
        partial(optimizers.Adam, 1e-2),
        epochs=20,
        sizes=(5120, 4000, 8000),
        batch_size=256,
        standardise=True,
        class_weight={0: 0.52, 1: 13.6},
    ),
    Workload(
        "parity",
        "MLP on the parity of 4 bits in 24: a long plateau",
        _parity,
        partial(models.mlp, (24,), (64,), 2),
        CLASSES,
        optimizers.Adam,
        epochs=30,
        sizes=(3200, 1000, 2000),
    ),
    Workload(
        "precision",
        "Tanh MLP fitted to a smooth surface without noise",
        _smooth_surface,
        partial(models.mlp, (2,), (32, 32, 32), 1, "tanh"),
        VALUES,
        optimizers.Adam,
        epochs=200,
        sizes=(1024, 500, 1000),
        batch_size=64,
        validates=False,
        floor=1e-6,
    ),
    Workload(
        "sigmoid-sgd",
        "Sigmoid MLP 48 x 2 on Letter Recognition",
        data.letters,
        partial(models.mlp, (16,), (48, 48), 26, "sigmoid"),
        CLASSES,
        optimizers.SGD,
        epochs=20,
        sizes=(4096, 2000, 4000),
        standardise=True,
    ),
    Workload(
        "batch-norm",
        "MLP with default BatchNorm on protein structures, for 240 steps",
        data.protein_distances,
        _batch_norm_mlp,
        VALUES,
        optimizers.Adam,
        epochs=10,
        sizes=(3072, 2000, 6000),
        batch_size=128,
        standardise=True,
    ),
    Workload(
        "text-cnn",
        "One-dimensional CNN on food reviews, which it can learn by heart",
        _review_words,
        _text_cnn,
        YES_OR_NO,
        optimizers.Adam,
        epochs=6,
        sizes=(2496, 800, 1600),
        validates=False,
    ),
)
WORKLOADS = tuple(replace(workload, group="small") for workload in _ALL)
