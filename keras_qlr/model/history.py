"""Telling from its weights whether a model has been trained."""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import initializers

from keras_qlr.model.kernels import is_kernel, lora_pair
from keras_qlr.model.layers import owners_in
from keras_qlr.model.variables import peek

__all__ = ["History", "history_of"]

_MOST_LAYERS = 12
_BLOCK = (256, 128)  # The part of a kernel that is read.
_CONSTANT = (initializers.Zeros, initializers.Ones, initializers.Constant)
# How far offsets have spread from their initial constant, over the size of the layer's kernel.
_FAINT_DRIFT, _PLAIN_DRIFT = 0.04, 0.12
_TRAINING_STEPS = 30  # Fewer are a smoke test.


class History(NamedTuple):
    pretrained: bool = False
    unsure: bool = False  # Some of the model looks trained, or all of it faintly.
    new_head: bool = False


def history_of(model: keras.Model, steps_taken: int) -> History:
    """Judges the layers that training changes, apart from the last, which is often replaced.

    New layers after frozen, trained ones are a new model on good features. Before or among them,
    as adapters are, they can spoil what was learned, so the answer is "unsure".
    """
    owners = owners_in(model)
    in_order = {id(owners[id(weight)]): owners[id(weight)] for weight in model.weights}
    changing = {id(owners[id(weight)]) for weight in model.trainable_weights}
    layers = [layer for key, layer in in_order.items() if key in changing]
    if not layers:
        return History()
    body = [layer for layer in layers[:-1] if _kernels(layer)] or layers
    found = np.array([_training_of(layer) for layer in _spread(body)])
    if np.mean(found == 1) >= 0.5:
        offsets = _offsets(layers[-1])
        return History(True, False, bool(offsets) and not any(peek(v).any() for v in offsets))
    later = list(in_order.items())[list(in_order).index(id(layers[0])) :]
    frozen = [layer for key, layer in later if key not in changing and _kernels(layer)]
    among_trained = any(_training_of(layer) == 1 for layer in _spread(frozen))
    return History(unsure=bool(found.any()) or among_trained or steps_taken >= _TRAINING_STEPS)


def _spread(layers: list[keras.Layer]) -> list[keras.Layer]:
    return layers[:: max(math.ceil(len(layers) / _MOST_LAYERS), 1)]


def _kernels(layer: keras.Layer) -> list[keras.Variable]:
    """Frozen ones too, so under LoRA the kernel that the pair is added to."""
    new = set(map(id, lora_pair(layer)))
    kernels = (v for v in layer.weights if is_kernel(v, layer) and id(v) not in new)
    return [v for v in kernels if math.prod(v.shape)]


def _offsets(layer: keras.Layer) -> list[keras.Variable]:
    """The biases, scales and shifts that began as a constant."""
    named = ("bias", "gamma", "beta")
    constant = (n for n in named if isinstance(getattr(layer, f"{n}_initializer", None), _CONSTANT))
    return [v for name in constant if isinstance(v := getattr(layer, name, None), keras.Variable)]


def _training_of(layer: keras.Layer) -> float:
    """1 for a layer that has plainly been trained, 0.5 for one that may have, or 0."""
    blocks = [_block(kernel) for kernel in _kernels(layer)[:2]]
    if any(map(_has_structure, blocks)):
        return 1
    size = np.sqrt(np.mean(blocks[0] ** 2)) if blocks else 0.1
    # The median passes over the quarter of an LSTM's biases that begin at 1.
    offsets = (np.asarray(peek(offset), float) for offset in _offsets(layer))
    drift = max((1.5 * np.median(np.abs(v - np.median(v))) for v in offsets), default=0)
    return 1 if drift > _PLAIN_DRIFT * size else 0.5 * (drift > _FAINT_DRIFT * size)


def _block(kernel: keras.Variable) -> np.ndarray:
    """A matrix of the first outputs against the first inputs."""
    rows, where = _BLOCK[0], [slice(_BLOCK[1])]
    for size in reversed(kernel.shape[:-1]):
        where.insert(0, slice(rows))
        rows = max(rows // size, 1)
    block = np.nan_to_num(np.asarray(peek(kernel, tuple(where)), float), posinf=0, neginf=0)
    return block.reshape(-1, block.shape[-1])


def _has_structure(block: np.ndarray) -> bool:
    """Whether the top singular value exceeds that of shuffled copies by more than chance.

    Initialisers draw each entry alone, so shuffling changes nothing, and training builds up a few
    strong directions. Among new kernels the ratio has a deviation of 0.45 / cbrt(entries) at most.
    """
    rng = np.random.default_rng(0)
    copies = np.array([block, *(rng.permuted(block) for _ in range(2))])
    copies = copies if block.shape[0] > block.shape[1] else copies.swapaxes(1, 2)
    top = np.sqrt(np.abs(np.linalg.eigvalsh(copies.swapaxes(1, 2) @ copies)[:, -1]))
    return bool(top[0] > (1 + 2.2 / np.cbrt(block.size)) * top[1:].mean())
