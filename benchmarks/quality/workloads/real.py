"""Fine-tunes of real checkpoints, which keras-hub downloads on first use.

Never study our runs on the blind ones, and never learn on any of these checkpoints.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops, optimizers

from . import data
from .data import Rows
from .objectives import CLASSES
from .workload import HeadFirst, Workload

_MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "hf://distilbert/distilbert-base-uncased"
_DISTILGPT2 = "hf://distilbert/distilgpt2"
_RESNET = "hf://timm/resnet18.a1_in1k"
_DINO = "hf://facebook/dinov2-small"
_REVIEW_TOKENS = 24
_PROSE_TOKENS = 16


def _hub_models() -> Any:
    try:
        import keras_hub
    except ImportError as error:
        message = f'The real fine-tunes need `pip install ".[fine-tune]"`: {error}'
        raise RuntimeError(message) from error
    return keras_hub.models


def _backbone(preset: str, lora_rank: int | None = None, **options: Any) -> keras.Model:
    backbone = _hub_models().Backbone.from_preset(preset, name="backbone", **options)
    if lora_rank:
        backbone.enable_lora(lora_rank)
    return backbone


def _reviews(preset: str) -> Rows:
    texts, great = data.reviews()
    preprocessors = _hub_models().TextClassifierPreprocessor
    tokens = preprocessors.from_preset(preset, sequence_length=_REVIEW_TOKENS)(texts)
    return {name: np.asarray(part, "int32") for name, part in tokens.items()}, great


def _text_classifier(preset: str, lora_rank: int | None = None) -> keras.Model:
    backbone = _backbone(preset, lora_rank)
    inputs = {
        name: keras.Input((_REVIEW_TOKENS,), dtype="int32", name=name) for name in backbone.input
    }
    states = backbone(inputs)
    states = states["sequence_output"] if isinstance(states, dict) else states
    return keras.Model(inputs, layers.Dense(2)(layers.Dropout(0.1)(states[:, 0])))


def _next_tokens(text: str) -> Rows:
    tokenizer = _hub_models().GPT2CausalLMPreprocessor.from_preset(_DISTILGPT2).tokenizer
    chunks = data.chunks_of(np.asarray(tokenizer(text[:100_000])).tolist(), _PROSE_TOKENS + 1)
    return chunks[:, :-1], chunks[:, 1:]


def _novel_tokens() -> Rows:
    return _next_tokens(data.novel_text("northangerabbey"))


def _review_tokens() -> Rows:
    return _next_tokens(re.sub("<br />", " ", " ".join(data.reviews()[0])))


def _language_model(lora_rank: int | None = None) -> keras.Model:
    backbone = _backbone(_DISTILGPT2, lora_rank)
    tokens = keras.Input((_PROSE_TOKENS,), dtype="int32")
    states = backbone({"token_ids": tokens, "padding_mask": ops.ones_like(tokens)})
    return keras.Model(tokens, backbone.token_embedding(states, reverse=True))


def _colour_images(side: int) -> Rows:
    """Fashion-MNIST in three channels, centred on a black square and standardised."""
    images, labels = data.fashion_bytes()
    margin = ((side - 28) // 2,) * 2
    padded = np.pad(images[:5000], ((0, 0), margin, margin, (0, 0))).repeat(3, axis=3)
    return ((padded / 255 - 0.45) / 0.225).astype("float32"), labels[:5000]


def _resnet() -> keras.Model:
    images = keras.Input((32, 32, 3))
    features = layers.GlobalAveragePooling2D()(_backbone(_RESNET)(images))
    return keras.Model(images, layers.Dense(10)(features))


def _frozen_dino() -> keras.Model:
    images = keras.Input((28, 28, 3))
    backbone = _backbone(_DINO, image_shape=(28, 28, 3))
    backbone.trainable = False
    features = layers.GlobalAveragePooling1D()(backbone(images))
    return keras.Model(images, layers.Dense(10)(layers.Dense(128, "relu")(features)))


_MINILM_ALL = Workload(
    "minilm",
    "MiniLM-L6 on food reviews, all weights",
    partial(_reviews, _MINILM),
    partial(_text_classifier, _MINILM),
    CLASSES,
    partial(optimizers.AdamW, 5e-5),
    epochs=3,
    sizes=(384, 200, 600),
    batch_size=16,
)
_RESNET_ALL = Workload(
    "resnet18",
    "ResNet-18 on Fashion-MNIST, all weights",
    partial(_colour_images, 32),
    _resnet,
    CLASSES,
    optimizers.Adam,
    epochs=3,
    sizes=(384, 200, 600),
    batch_size=16,
)
_DEVELOPMENT = (
    _MINILM_ALL,
    _RESNET_ALL,
    replace(
        _RESNET_ALL,
        name="resnet18-unfreeze",
        description="ResNet-18 on Fashion-MNIST: the head for two epochs, then all weights",
        optimizer=partial(optimizers.Adam, 1e-4),
        epochs=2,
        head_first=HeadFirst(optimizers.Adam, epochs=2),
    ),
    Workload(
        "distilgpt2-lora",
        "DistilGPT2 on Northanger Abbey, with LoRA",
        _novel_tokens,
        partial(_language_model, lora_rank=4),
        CLASSES,
        partial(optimizers.AdamW, 3e-4, weight_decay=0.01, global_clipnorm=1.0),
        epochs=1,
        sizes=(160, 32, 96),
        batch_size=4,
        validates=False,
    ),
)
_BLIND = (
    Workload(
        "distilbert-lora",
        "DistilBERT on food reviews, with LoRA",
        partial(_reviews, _DISTILBERT),
        partial(_text_classifier, _DISTILBERT, lora_rank=8),
        CLASSES,
        partial(optimizers.AdamW, 5e-4),
        epochs=2,
        sizes=(256, 100, 300),
        batch_size=8,
    ),
    Workload(
        "distilgpt2",
        "DistilGPT2 on food reviews, all weights",
        _review_tokens,
        _language_model,
        CLASSES,
        partial(optimizers.Adam, 5e-5),
        epochs=1,
        sizes=(160, 32, 96),
        batch_size=8,
        validates=False,
    ),
    Workload(
        "dinov2-frozen",
        "A new head on a frozen DINOv2, on Fashion-MNIST",
        partial(_colour_images, 28),
        _frozen_dino,
        CLASSES,
        optimizers.Adam,
        epochs=4,
        sizes=(512, 200, 600),
    ),
)
WORKLOADS = (
    *(replace(workload, group="real", pretrained=True) for workload in _DEVELOPMENT),
    *(replace(workload, group="blind-real", pretrained=True) for workload in _BLIND),
)
