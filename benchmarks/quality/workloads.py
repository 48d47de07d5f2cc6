"""The sixteen workloads. Changing one makes its cached results stale."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import optimizers

from . import data, models, pretraining


@dataclass(frozen=True)
class Workload:
    """A data set, a network and how ``fit`` is called on them.

    Attributes:
        optimizer: Makes the optimizer at its default rate.
        sizes: Rows for training, validation and test.
        validates: Whether ``fit`` is given the validation rows.
        standardise: Whether inputs are imputed and scaled.
        early_stopping: Arguments of ``keras.callbacks.EarlyStopping``, if it ends the run.
    """

    name: str
    description: str
    load: Callable[[], data.Rows]
    build: Callable[[], keras.Model]
    optimizer: Callable[[], keras.Optimizer]
    epochs: int
    sizes: tuple[int, int, int]
    batch_size: int = 32
    validates: bool = True
    standardise: bool = False
    early_stopping: Mapping[str, Any] | None = None


def _uci(name: str, columns: int, sizes: tuple[int, int, int]) -> Workload:
    return Workload(
        name,
        "MLP 16 on UCI data",
        partial(data.uci, name),
        partial(models.mlp, (columns,), (16,), 2),
        optimizers.Adam,
        epochs=30,
        sizes=sizes,
        standardise=True,
    )


_ALL = (
    _uci("pima", 8, (384, 154, 230)),
    _uci("breast-cancer", 9, (352, 140, 207)),
    _uci("ionosphere", 34, (192, 64, 95)),
    Workload(
        "wide-mlp",
        "MLP 1024 x 2 on Fashion-MNIST",
        data.fashion,
        partial(models.mlp, models.IMAGE, (1024, 1024), 10),
        optimizers.AdamW,
        epochs=1,
        sizes=(12288, 2000, 2000),
        batch_size=64,
        validates=False,
    ),
    Workload(
        "deep-mlp",
        "MLP 48 x 8 on Letter Recognition",
        data.letters,
        partial(models.mlp, (16,), (48,) * 8, 26),
        partial(optimizers.SGD, momentum=0.9),
        epochs=24,
        sizes=(4096, 2000, 4000),
        batch_size=64,
        standardise=True,
    ),
    Workload(
        "cnn",
        "CNN on Fashion-MNIST",
        data.fashion,
        partial(models.cnn, 10),
        optimizers.Adadelta,
        epochs=6,
        sizes=(6144, 2000, 3000),
    ),
    Workload(
        "resnet",
        "Residual CNN with BatchNorm on Fashion-MNIST",
        data.fashion,
        partial(models.resnet, 10),
        partial(optimizers.SGD, momentum=0.9, nesterov=True),
        epochs=4,
        sizes=(5120, 2000, 3000),
    ),
    Workload(
        "gru",
        "GRU on the characters of Emma",
        partial(data.next_characters, "emma"),
        models.gru,
        optimizers.RMSprop,
        epochs=2,
        sizes=(16384, 1000, 1000),
        validates=False,
    ),
    Workload(
        "transformer",
        "Transformer on the characters of Persuasion",
        partial(data.next_characters, "persuasion"),
        models.transformer,
        optimizers.AdamW,
        epochs=6,
        sizes=(3584, 500, 1000),
    ),
    Workload(
        "embeddings",
        "Word embeddings: which Austen novel is a passage from",
        data.passages,
        partial(models.bag_of_embeddings, len(data.NOVELS)),
        optimizers.Adagrad,
        epochs=8,
        sizes=(14336, 3000, 3000),
        batch_size=64,
    ),
    Workload(
        "unscaled",
        "MLP 32 x 2 on bike rentals, raw inputs, targets in the thousands",
        data.bike_rentals,
        partial(models.mlp, (11,), (32, 32), 1),
        optimizers.Nadam,
        epochs=200,
        sizes=(384, 146, 200),
        batch_size=48,
    ),
    Workload(
        "autoencoder",
        "Autoencoder 64-16-64 on Fashion-MNIST",
        data.fashion_pixels,
        partial(models.mlp, (196,), (64, 16, 64), 196, "elu"),
        optimizers.Adam,
        epochs=24,
        sizes=(3072, 2000, 2000),
        batch_size=64,
        validates=False,
    ),
    Workload(
        "early-stop",
        "MLP 32 x 2 on CPU activity, unscaled targets, last weights kept",
        data.cpu_activity,
        partial(models.mlp, (21,), (32, 32), 1),
        optimizers.SGD,
        epochs=1000,
        sizes=(1024, 2000, 4000),
        batch_size=64,
        standardise=True,
        early_stopping={"patience": 10, "min_delta": 0.2},
    ),
    Workload(
        "early-stop-restore",
        "MLP 64 x 2 on grid stability, best weights restored",
        data.grid_stability,
        partial(models.mlp, (12,), (64, 64), 1),
        optimizers.Adamax,
        epochs=1000,
        sizes=(1024, 1000, 4000),
        batch_size=64,
        standardise=True,
        early_stopping={"patience": 8, "min_delta": 0.005, "restore_best_weights": True},
    ),
    Workload(
        "fine-tune-classes",
        "CNN pretrained on five Fashion-MNIST classes, new head for the other five",
        partial(data.fashion_classes, 1),
        pretraining.cnn_with_new_head,
        optimizers.Adam,
        epochs=20,
        sizes=(640, 1000, 4000),
    ),
    Workload(
        "fine-tune-shift",
        "MLP pretrained on Fashion-MNIST, adapted to off-centre images",
        data.fashion_shifted_rows,
        pretraining.whole_mlp,
        optimizers.Lion,
        epochs=10,
        sizes=(768, 4000, 4000),
        validates=False,
    ),
)
WORKLOADS = {workload.name: workload for workload in _ALL}
