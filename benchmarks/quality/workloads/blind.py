"""The small workloads of the blind half.

Never study our runs on these, and never add their likes to the learning mix.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops, optimizers

from . import data
from .data import Rows
from .models import IMAGE, Positions, post_norm_block, stack
from .objectives import CLASSES, OWN_STEP, VALUES, YES_OR_NO, Objective
from .own_step import OwnStep
from .workload import Workload

_START = 12  # The decoder's first token, after those that are sorted.
_NODES = 10


def _vision_transformer(width: int = 32) -> keras.Model:
    image = keras.Input(IMAGE)
    x = Positions()(layers.Reshape((9, width))(layers.Conv2D(width, 6, strides=4)(image)))
    for _ in range(4):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, width // 2)(normal, normal)
        x = x + layers.Dense(width)(layers.Dense(2 * width, "gelu")(layers.LayerNormalization()(x)))
    x = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
    return keras.Model(image, layers.Dense(10)(x))


def _sorting() -> Rows:
    source = np.random.default_rng(0).integers(_START, size=(6000, 8), dtype="int32")
    target = np.sort(source)
    return (source, np.pad(target[:, :-1], ((0, 0), (1, 0)), constant_values=_START)), target


def _translator() -> keras.Model:
    inputs = tuple(keras.Input((8,), dtype="int32") for _ in range(2))
    source, so_far = (Positions()(layers.Embedding(_START + 1, 32)(tokens)) for tokens in inputs)
    x = post_norm_block(so_far, causal=True, context=post_norm_block(source))
    return keras.Model(inputs, layers.Dense(_START)(layers.Dropout(0.1)(x)))


def _word_starts() -> Rows:
    """Letters without their spaces, and which of them begin a word."""
    text = np.frombuffer(data.novel_text("prideprejudice").encode(), "uint8").astype("int32")
    is_letter = (text >= ord("a")) & (text <= ord("z"))
    letters, starts = text[is_letter] - ord("a"), ~np.roll(is_letter, 1)[is_letter]
    return data.chunks_of(letters.tolist(), 12), data.chunks_of(starts.tolist(), 12)[..., None]


def _tagger() -> keras.Model:
    both_ways = layers.Bidirectional(layers.LSTM(32, return_sequences=True))
    return stack(
        (12,), layers.Embedding(26, 16), both_ways, layers.Dense(1, "sigmoid"), dtype="int32"
    )


def _half_and_whole() -> Rows:
    whole = data.fashion()[0][:5000]
    return whole.reshape(-1, 7, 2, 7, 2, 1).mean(axis=(2, 4)), whole


def _upscaler() -> keras.Model:
    convolve = partial(layers.Conv2D, padding="same", kernel_initializer="orthogonal")
    return stack(
        (7, 7, 1),
        convolve(16, 3, activation="relu"),
        convolve(16, 3, activation="relu"),
        convolve(4, 1),
        layers.Reshape((7, 7, 2, 2)),
        layers.Permute((1, 3, 2, 4)),
        layers.Reshape(IMAGE),
    )


def _spiral() -> Rows:
    rng = np.random.default_rng(0)
    turn = rng.uniform(0.5, 3 * np.pi, (9000, 1))
    points = turn * np.hstack([np.cos(turn), np.sin(turn)]) + rng.normal(0, 0.4, (9000, 2))
    return (points / 2).astype("float32"), turn


class _Noising(layers.Layer):
    """Blends points with noise for a random time. Returns the blend and time, and the noise."""

    def __init__(self) -> None:
        super().__init__()
        self.seed = keras.random.SeedGenerator()

    def call(self, points: Any) -> Any:
        angle = keras.random.uniform((ops.shape(points)[0], 1), 0.02, 1.5, seed=self.seed)
        noise = keras.random.normal(ops.shape(points), seed=self.seed)
        waves = angle * ops.arange(1, 9, dtype="float32")
        blend = ops.cos(angle) * points + ops.sin(angle) * noise
        return ops.concatenate([blend, ops.sin(waves), ops.cos(waves)], axis=1), noise


def _diffusion() -> keras.Model:
    points = keras.Input((2,))
    blend, noise = _Noising()(points)
    x = layers.Dense(64)(blend)
    for _ in range(2):
        x = x + layers.Dense(64)(layers.Dense(64, "swish")(x))
    predicted = layers.Dense(2, kernel_initializer="zeros")(x)
    return OwnStep(points, ops.mean(ops.square(predicted - noise), axis=1))


def _flow() -> keras.Model:
    points = keras.Input((2,))
    kept, changed, log_scales = points[:, :1], points[:, 1:], []
    for _ in range(6):
        hidden = layers.Dense(32, "relu")(layers.Dense(32, "relu")(kept))
        log_scales.append(layers.Dense(1, "tanh")(hidden))
        kept, changed = changed * ops.exp(log_scales[-1]) + layers.Dense(1)(hidden), kept
    energy = (ops.square(kept) + ops.square(changed)) / 2 + float(np.log(2 * np.pi))
    return OwnStep(points, energy - layers.Add()(log_scales))


def _triplets() -> Rows:
    """An image, another of its class, and one of any other class."""
    (images, labels), rng = data.fashion(), np.random.default_rng(0)
    by_class = np.argsort(labels, kind="stable").reshape(10, -1)
    own = rng.integers(10, size=8000)
    classes = np.column_stack([own, own, (own + rng.integers(1, 10, 8000)) % 10])
    # No image is used twice, so the splits share none.
    places = np.zeros(classes.size, int)
    for label in range(10):
        places[classes.ravel() == label] = np.arange((classes == label).sum())
    picked = by_class[classes, places.reshape(-1, 3)]
    return images[picked].reshape(-1, 3, 196), np.zeros(8000, "float32")


def _embedder() -> keras.Model:
    images = keras.Input((3, 196))
    x = layers.Dense(16)(layers.Dense(64, "relu")(layers.Dense(64, "relu")(images)))
    x = layers.UnitNormalization()(x)
    distances = ops.sum(ops.square(x[:, 1:] - x[:, :1]), axis=2)
    return keras.Model(images, distances[:, 0] - distances[:, 1])


def _triplet_loss(unused: Any, gap: Any) -> Any:
    return ops.relu(gap + 0.5)


def _nearer(unused: Any, gap: Any) -> Any:
    return ops.cast(gap < 0, "float32")


def _word_pairs() -> Rows:
    """A word, and five candidates for the next one, of which the first is right."""
    words, rng = data.passages()[0].ravel(), np.random.default_rng(0)
    at = rng.permutation(len(words) - 1)[:80_000]
    return np.column_stack([words[at], words[at + 1], rng.choice(words, (len(at), 4))]), 0 * at


def _two_towers() -> keras.Model:
    words = keras.Input((6,), dtype="int32")
    query = layers.Embedding(data.VOCABULARY_SIZE, 16)(words[:, 0])
    candidates = layers.Embedding(data.VOCABULARY_SIZE, 16)(words[:, 1:])
    return keras.Model(words, layers.Dot((2, 1))([candidates, query]))


def _strips() -> Rows:
    """Three random glyphs at uneven places on a noisy strip. Label 0 is CTC's blank."""
    rng = np.random.default_rng(0)
    glyphs, labels = rng.normal(size=(9, 3, 8)), rng.integers(1, 9, (4000, 3), dtype="int32")
    strips = rng.normal(0, 1.0, (4000, 16, 8))
    starts = np.arange(3) * 5 + rng.integers(3, size=(4000, 3))
    strips[np.arange(4000)[:, None, None], starts[..., None] + np.arange(3)] += glyphs[labels]
    return strips.astype("float32"), labels


def _reader() -> keras.Model:
    convolve = layers.Conv1D(24, 3, padding="same", activation="relu")
    return stack((16, 8), convolve, layers.GRU(24, return_sequences=True), layers.Dense(9))


def _point_clouds() -> Rows:
    """32 places in each garment, each with its brightness."""
    (images, labels), rng = data.fashion(), np.random.default_rng(0)
    pixels = images[:8000].reshape(-1, 196)
    places = np.argsort(rng.exponential(size=pixels.shape) / (pixels + 1e-6))[:, :32]
    parts = [places // 14 / 7 - 1, places % 14 / 7 - 1, np.take_along_axis(pixels, places, 1)]
    return np.stack(parts, axis=2).astype("float32"), labels[:8000]


def _pointnet() -> keras.Model:
    def block(width: int) -> list[keras.Layer]:
        return [layers.Dense(width), layers.BatchNormalization(momentum=0.0), layers.ReLU()]

    pooled = [*block(16), *block(32), layers.GlobalMaxPooling1D()]
    return stack((32, 3), *pooled, *block(32), layers.Dropout(0.3), layers.Dense(10))


def _graphs() -> Rows:
    """Random graphs with coloured nodes, and each node's walks of two steps to its own colour."""
    rng = np.random.default_rng(0)
    edges = np.triu(rng.random((5000, _NODES, _NODES)) < 0.25, 1)
    edges = (edges | edges.swapaxes(1, 2)).astype("float32")
    colours = np.eye(3, dtype="float32")[rng.integers(3, size=(5000, _NODES))]
    walks = (edges @ edges @ colours * colours).sum(axis=2, keepdims=True)
    return (colours, edges), (walks + rng.normal(0, 0.3, walks.shape)).astype("float32")


def _graph_network() -> keras.Model:
    inputs = keras.Input((_NODES, 3)), keras.Input((_NODES, _NODES))
    x = layers.Dense(24)(inputs[0])
    for _ in range(3):
        messages = ops.matmul(inputs[1], layers.Dense(24, "gelu")(x))
        x = x + layers.Dense(24, "gelu")(layers.Concatenate()([x, messages]))
    return keras.Model(inputs, layers.Dense(1)(x))


def _chaotic_series() -> Rows:
    """Noisy stretches of the Mackey-Glass series, and its value 24 steps after each."""
    series = [1.2] * 18
    for _ in range(5000 * 72 + 1000):
        series.append(0.9 * series[-1] + 0.2 * series[-18] / (1 + series[-18] ** 10))
    stretches = (np.reshape(series[-5000 * 72 :], (5000, 72)) - 0.9) / 0.25
    seen = stretches[:, :48:3, None] + np.random.default_rng(0).normal(0, 0.1, (5000, 16, 1))
    return seen.astype("float32"), stretches[:, -1:].astype("float32")


def _wavenet() -> keras.Model:
    series = keras.Input((16, 1))
    x = layers.Dense(8)(series)
    for dilation in (1, 2, 4, 8):
        convolve = partial(layers.Conv1D, 8, 2, padding="causal", dilation_rate=dilation)
        x = x + convolve(activation="tanh")(x) * convolve(activation="sigmoid")(x)
    return keras.Model(series, layers.Dense(1)(x[:, -1]))


def _many_valued() -> Rows:
    rng = np.random.default_rng(0)
    y = rng.uniform(-10, 10, (7000, 1))
    x = 7 * np.sin(0.75 * y) + y / 2 + rng.normal(size=y.shape)
    return x.astype("float32"), y.astype("float32")


def _mixture_network() -> keras.Model:
    hidden = [layers.Dense(48, "tanh") for _ in range(2)]
    return stack((1,), *hidden, layers.Dense(3 * 6), layers.Reshape((3, 6)))


def _mixture_loss(y: Any, mixture: Any) -> Any:
    log_weight, mean, log_spread = ops.log_softmax(mixture[:, 0]), mixture[:, 1], mixture[:, 2]
    log_density = -ops.square((y - mean) * ops.exp(-log_spread)) / 2 - log_spread
    return float(np.log(2 * np.pi) / 2) - ops.logsumexp(log_weight + log_density, axis=1)


_ALL = (
    Workload(
        "vision-transformer",
        "Four pre-norm transformer blocks on patches of Fashion-MNIST",
        data.fashion,
        _vision_transformer,
        CLASSES,
        partial(optimizers.AdamW, weight_decay=0.05, global_clipnorm=1.0),
        epochs=4,
        sizes=(2560, 500, 2000),
    ),
    Workload(
        "translator",
        "Transformer encoder and decoder that sort tokens",
        _sorting,
        _translator,
        CLASSES,
        optimizers.RMSprop,
        epochs=4,
        sizes=(3200, 500, 2000),
    ),
    Workload(
        "tagger",
        "Bidirectional LSTM that finds where words start",
        _word_starts,
        _tagger,
        YES_OR_NO,
        optimizers.Adam,
        epochs=3,
        sizes=(6400, 1000, 3000),
    ),
    Workload(
        "super-resolution",
        "Sub-pixel CNN that doubles the size of Fashion-MNIST",
        _half_and_whole,
        _upscaler,
        VALUES,
        optimizers.Adam,
        epochs=12,
        sizes=(640, 500, 1500),
        batch_size=8,
    ),
    Workload(
        "diffusion",
        "Denoising diffusion on a spiral, with its own train_step",
        _spiral,
        _diffusion,
        OWN_STEP,
        optimizers.AdamW,
        epochs=30,
        sizes=(4096, 2000, 2000),
        batch_size=128,
        validates=False,
    ),
    Workload(
        "flow",
        "Real NVP on a spiral, with its own train_step",
        _spiral,
        _flow,
        OWN_STEP,
        partial(optimizers.Adam, 1e-4),
        epochs=50,
        sizes=(2560, 1000, 4000),
        batch_size=128,
    ),
    Workload(
        "triplets",
        "Metric learning with a triplet loss, on Fashion-MNIST",
        _triplets,
        _embedder,
        Objective(lambda: _triplet_loss, lambda: _nearer, lambda known, unseen: np.array(0.5)),
        optimizers.RMSprop,
        epochs=10,
        sizes=(3200, 1000, 3000),
    ),
    Workload(
        "two-towers",
        "Retrieval of the next word in Austen, by two embedding tables",
        _word_pairs,
        _two_towers,
        replace(CLASSES, guess=lambda known, unseen: np.log(5)),
        partial(optimizers.Adagrad, 0.1),
        epochs=5,
        sizes=(51200, 8000, 16000),
        batch_size=256,
    ),
    Workload(
        "ctc",
        "Convolution and GRU that read glyphs, with a CTC loss",
        _strips,
        _reader,
        Objective(keras.losses.CTC),
        optimizers.Adam,
        epochs=8,
        sizes=(1280, 500, 2000),
        batch_size=16,
    ),
    Workload(
        "pointnet",
        "PointNet on points drawn from Fashion-MNIST",
        _point_clouds,
        _pointnet,
        CLASSES,
        partial(optimizers.SGD, momentum=0.9),
        epochs=8,
        sizes=(3200, 1000, 3000),
    ),
    Workload(
        "graph",
        "Message passing that counts walks in random graphs",
        _graphs,
        _graph_network,
        VALUES,
        partial(optimizers.Adam, 1e-2),
        epochs=15,
        sizes=(1920, 1000, 2000),
    ),
    Workload(
        "forecast",
        "Gated, dilated convolutions on a chaotic series, stopped early",
        _chaotic_series,
        _wavenet,
        VALUES,
        optimizers.Adam,
        epochs=500,
        sizes=(640, 1000, 3000),
        batch_size=64,
        early_stopping={"patience": 5, "restore_best_weights": True},
    ),
    Workload(
        "mixture-density",
        "Mixture density network for a function with several values",
        _many_valued,
        _mixture_network,
        Objective(lambda: _mixture_loss, guess=lambda known, unseen: np.log(np.ptp(known))),
        optimizers.Nadam,
        epochs=60,
        sizes=(2560, 1000, 3000),
        batch_size=128,
    ),
)
WORKLOADS = tuple(replace(workload, group="blind-small") for workload in _ALL)
