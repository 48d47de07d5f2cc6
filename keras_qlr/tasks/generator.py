"""An endless, repeatable series of networks, drawn from families, sizes, losses and optimizers."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from keras_qlr.tasks.bodies import FAMILIES
from keras_qlr.tasks.networks import Network
from keras_qlr.tasks.task import log_uniform

__all__ = ["draw_network"]


# Each table gives its choices' relative odds.
_HEADS = {
    "table": {"classes": 36, "binary": 20, "mse": 30, "mae": 6, "brier": 3, "dice": 5},
    "image": {"classes": 1},
    "tokens": {"tokens": 3, "classes": 2},
    "words": {"classes": 1, "binary": 1},
    "pairs": {"mse": 1},
}
_OPTIMIZERS = {
    **{"adam": 38, "adamw": 9, "decayed": 3, "clipped": 3, "nadam": 2, "rmsprop": 10},
    **{"sgd": 10, "momentum": 9, "nesterov": 2, "adagrad": 4, "adadelta": 2},
    **{"adamax": 3, "lion": 3, "lamb": 2},
}
_ACTIVATIONS = {"relu": 60, "gelu": 10, "tanh": 12, "sigmoid": 8, "elu": 5, "silu": 5}
_INITIALIZERS = {"glorot_uniform": 75, "he_normal": 15, "random_normal": 10}
_NORMS = {"": 62, "batch": 17, "batch quick": 7, "layer": 14}
_BRANCH_NORMS = {"residual": {"": 1, "batch": 2, "layer": 2}, "transformer": {"layer": 1}}
_EXTRAS = {"post": 0.5, "pool": 0.3, "dropout": 0.15, "l2": 0.07, "no-bias": 0.05}
_STEP_OVERHEAD = 30_000  # For each layer, in the unit of a family's cost.
_RUN_COST = 4e8


@cache
def draw_network(number: int, held_out: bool) -> Network:
    """With `held_out`, it is of a family that learning never sees."""
    rng = np.random.default_rng([number, held_out])
    name = _draw(rng, {n: f.share for n, f in FAMILIES.items() if f.held_out == held_out})
    family = FAMILIES[name]
    depth, width = int(rng.choice(family.depths)), log_uniform(rng, *family.widths)
    width = 2 * round(min(width, 400 / (depth + 1)) / 2)
    sizes = {16: 2, 32: 5, 64: 2, 128: 1} if family.cost < 20 else {8: 1, 16: 2}
    batch_size = _draw(rng, sizes)
    step_cost = max(depth, 1) * (family.cost * width**2 * batch_size + _STEP_OVERHEAD)
    extras = [extra for extra, chance in _EXTRAS.items() if rng.random() < chance]
    return Network(
        name,
        width,
        depth,
        " ".join([_draw(rng, _BRANCH_NORMS.get(name, _NORMS)), *extras]),
        _draw(rng, _ACTIVATIONS if family.reads == "table" else {"relu": 4, "gelu": 1}),
        _draw(rng, _INITIALIZERS),
        "dice" if name == "segmenter" else _draw(rng, _HEADS[family.reads]),
        _draw(rng, _OPTIMIZERS),
        inputs=int(rng.choice([8, 16, 16, 32, 64])),
        batch_size=batch_size,
        most_steps=int(np.clip(_RUN_COST / step_cost, 600, 4000)),
    )


def _draw[Choice](rng: np.random.Generator, odds: Mapping[Choice, float]) -> Choice:
    weights = np.array(list(odds.values()), float)
    return list(odds)[rng.choice(len(odds), p=weights / weights.sum())]
