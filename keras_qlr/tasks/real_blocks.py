"""Fine-tunes of the first blocks of real checkpoints, which the benchmark does not use.

They download from huggingface.co on first use, and need the `real-blocks` extra.
"""

from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_qlr.tasks.datasets import Data, load_table
from keras_qlr.tasks.task import Task, guess_loss, log_uniform, take_rows

__all__ = ["REAL_MODELS", "real_task"]

_IMAGE_MODEL, _TEXT_MODEL = "timm/resnet50.a1_in1k", "intfloat/e5-small-v2"
_CLASSES, _TOKENS, _BATCH, _SCORED_ROWS = 10, 8, 8, 128
_TOPICS = 4
_NORM = ("weight", "bias", "running_mean", "running_var")


def _download(model: str, file: str) -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ImportError("real blocks need keras_qlr's `real-blocks` extra") from None
    return hf_hub_download(model, file)


@cache
def _checkpoint(model: str) -> Any:
    path = _download(model, "model.safetensors")
    from safetensors import safe_open

    return safe_open(path, "numpy")


def _trained(model: str, name: str, layer: keras.Layer, x: Any) -> Any:
    """Apply a layer, and give it the checkpoint's weights of that name."""
    y = layer(x)
    stored = (_checkpoint(model).get_tensor(f"{name}.{part}") for part in _NORM)
    # A stored kernel has its outputs first, then its inputs, then any spatial axes.
    layer.set_weights(
        [
            np.moveaxis(value, (0, 1), (-1, -2)) if value.ndim > 1 else value
            for _, value in zip(layer.weights, stored, strict=False)
        ]
    )
    return y


def _classifier(inputs: Any, features: Any, optimizer: keras.Optimizer) -> keras.Model:
    head = layers.Dense(_CLASSES, kernel_initializer=keras.initializers.GlorotUniform(0))
    model = keras.Model(inputs, head(features))
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@cache
def _image_model() -> keras.Model:
    """ResNet-50's stem and first bottleneck."""

    def convolve(x: Any, name: str, norm: str, width: int, size: int = 1, stride: int = 1) -> Any:
        conv = layers.Conv2D(width, size, stride, use_bias=False)
        x = _trained(_IMAGE_MODEL, name, conv, layers.ZeroPadding2D(size // 2)(x))
        return _trained(_IMAGE_MODEL, norm, layers.BatchNormalization(-1, 0.9, 1e-5), x)

    inputs = keras.Input((8, 8, 3))
    x = layers.MaxPooling2D()(layers.ReLU()(convolve(inputs, "conv1", "bn1", 64, 7, 2)))
    branch = layers.ReLU()(convolve(x, "layer1.0.conv1", "layer1.0.bn1", 64))
    branch = layers.ReLU()(convolve(branch, "layer1.0.conv2", "layer1.0.bn2", 64, 3))
    branch = convolve(branch, "layer1.0.conv3", "layer1.0.bn3", 256)
    x = branch + convolve(x, "layer1.0.downsample.0", "layer1.0.downsample.1", 256)
    features = layers.GlobalAveragePooling2D()(layers.ReLU()(x))
    return _classifier(inputs, features, keras.optimizers.Adam(1e-3))


def _digits() -> Data:
    x, y = load_table("digits")
    return ((x.reshape(-1, 8, 8, 1).repeat(3, axis=3) / 16 - 0.45) / 0.225).astype("float32"), y


@cache
def _text_model() -> keras.Model:
    """E5's first transformer block, on its frozen embeddings."""

    def trained(name: str, x: Any, units: int = 0, activation: str | None = None) -> Any:
        layer = layers.Dense(units, activation) if units else layers.LayerNormalization(-1, 1e-12)
        return _trained(_TEXT_MODEL, name, layer, x)

    inputs, block = keras.Input((_TOKENS, 384)), "encoder.layer.0"
    x = trained("embeddings.LayerNorm", inputs)
    heads = [
        layers.Reshape((_TOKENS, 12, 32))(trained(f"{block}.attention.self.{part}", x, 384))
        for part in ("query", "key", "value")
    ]
    attended = layers.Reshape((_TOKENS, 384))(keras.ops.dot_product_attention(*heads))
    x = x + trained(f"{block}.attention.output.dense", attended, 384)
    x = trained(f"{block}.attention.output.LayerNorm", x)
    wide = trained(f"{block}.intermediate.dense", x, 1536, "gelu")
    x = trained(f"{block}.output.LayerNorm", x + trained(f"{block}.output.dense", wide, 384))
    return _classifier(inputs, layers.GlobalAveragePooling1D()(x), keras.optimizers.AdamW(1e-4))


@cache
def _phrases() -> Data:
    """Embedded phrases of Python's language reference, each with the topic that it is from."""
    vocabulary = Path(_download(_TEXT_MODEL, "vocab.txt")).read_text("utf-8").split("\n")
    numbers, parts = {word: number for number, word in enumerate(vocabulary)}, []
    for text in sorted(topics.values(), key=len)[-_TOPICS:]:
        ids = [numbers[word] for word in text.lower().split() if word in numbers][: 300 * _TOKENS]
        parts.append(np.reshape(ids[: len(ids) // _TOKENS * _TOKENS], (-1, _TOKENS)))
    words, places, kinds = (
        _checkpoint(_TEXT_MODEL).get_tensor(f"embeddings.{name}_embeddings.weight")
        for name in ("word", "position", "token_type")
    )
    labels = np.repeat(np.arange(_TOPICS), [len(part) for part in parts])
    return words[np.concatenate(parts)] + places[:_TOKENS] + kinds[0], labels


_JOBS = ((_image_model, _digits, 160), (_text_model, _phrases, 96))  # With their most steps.
REAL_MODELS = len(_JOBS)


def real_task(number: int, rng: np.random.Generator) -> Task:
    """A short run of one of the models, from a rate near that of the usual recipes."""
    build, load, most_steps = _JOBS[number]
    x, y = load()
    epochs = int(rng.integers(1, 5))
    rows = round(log_uniform(rng, most_steps / 2, most_steps) / epochs) * _BATCH
    cuts = np.cumsum([rows, _SCORED_ROWS, _SCORED_ROWS])
    train, validation, test = (
        take_rows((x, y.astype("int32")), part)
        for part in np.split(rng.permutation(len(y)), cuts)[:3]
    )
    return Task(
        build(),
        train,
        validation,
        test,
        _BATCH,
        epochs,
        start_multiple=10 ** rng.normal(0, 0.5),
        guess_loss=guess_loss("classes", test[1]),
        seed=int(rng.integers(2**31)),
        validates=rng.random() < 0.7,
    )
