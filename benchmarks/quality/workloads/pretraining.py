"""The networks that the fine-tunes start from.

Their weights are committed, so that new runs pair with the cached ones. Delete a file under
``pretrained/`` to have it trained again.
"""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from . import data, models

FOLDER = Path(__file__).parent / "pretrained"


def cnn_with_new_head() -> keras.Model:
    """A CNN trained on Fashion-MNIST's even classes, with a fresh last layer."""
    weights = _weights("cnn", lambda: models.cnn(5), lambda: data.fashion_classes(0))
    model = models.cnn(5)
    model.set_weights(weights[:-2] + model.get_weights()[-2:])
    return model


def whole_mlp() -> keras.Model:
    """An MLP trained on centred Fashion-MNIST images, head included."""

    def build() -> keras.Model:
        return models.mlp(models.IMAGE, (128, 64), 10)

    model = build()
    model.set_weights(_weights("mlp", build, data.fashion_early_rows))
    return model


def _weights(
    name: str, build: Callable[[], keras.Model], load: Callable[[], data.Rows]
) -> list[np.ndarray]:
    path = FOLDER / f"{name}.npz"
    if not path.exists():
        (x, y), epochs, batch_size = load(), 10, 100
        keras.utils.set_random_seed(0)
        model = build()
        rate = keras.optimizers.schedules.CosineDecay(3e-3, epochs * len(x) // batch_size)
        model.compile(
            keras.optimizers.Adam(rate),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )
        model.fit(x, y, batch_size=batch_size, epochs=epochs, verbose=0)
        FOLDER.mkdir(exist_ok=True)
        np.savez_compressed(path, *(array.astype("float16") for array in model.get_weights()))
    with np.load(path) as arrays:
        return [array.astype("float32") for array in arrays.values()]
