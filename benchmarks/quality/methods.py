"""The callbacks that make up each method."""

from dataclasses import replace

import keras

import keras_qlr
from keras_qlr.policy.settings import scale_opening

from .protocol import METHODS, OPTAX_PEERS
from .schedules import GreedyLR, Schedule
from .store import read_calibration

RECIPE_SHAPE = "linear"
_OPENING_FACTORS = {"hot": 10.0, "cold": 0.1}


def callbacks_for(method: str, validates: bool) -> list[keras.callbacks.Callback]:
    """Fresh callbacks for one ``fit``. Without validation data, peers watch the training loss."""
    monitor = "val_loss" if validates else "loss"
    if METHODS[method].ours:
        return [keras_qlr.QLearningRateScheduler(_policy(method))]
    if method in OPTAX_PEERS:
        from . import optax_peers

        return optax_peers.callbacks(method)
    if method == "greedy":
        return [GreedyLR(monitor, **read_calibration()["greedy"])]
    return {
        "constant": [],
        "recipe": [Schedule(RECIPE_SHAPE)],
        "plateau": [keras.callbacks.ReduceLROnPlateau(monitor, factor=0.5, patience=2)],
    }[method]


def _policy(method: str) -> keras_qlr.Policy:
    name, _, variant = method.rpartition("-")
    if variant in _OPENING_FACTORS:
        policy = _policy(name)
        return replace(policy, settings=scale_opening(policy.settings, _OPENING_FACTORS[variant]))
    if method == "keep":
        return keras_qlr.RulePolicy((), keras_qlr.load_policy().settings)
    return keras_qlr.load_policy(method)


def optimizer_name(optimizer: keras.Optimizer) -> str:
    """Its class, and whether it has momentum."""
    return type(optimizer).__name__ + " + momentum" * bool(getattr(optimizer, "momentum", 0))


def optimizer_kind(optimizer: keras.Optimizer) -> str:
    """The name under which the fixed recipe has a rate for this optimizer."""
    name = optimizer_name(optimizer)
    return "Adam" if name in ("AdamW", "Nadam") else name


def recipe_rate(optimizer: keras.Optimizer, pretrained: bool) -> float:
    """The fixed recipe's peak rate."""
    recipe = read_calibration()["recipe"]
    return recipe["rates"][optimizer_kind(optimizer)] * (recipe["fine_tuning"] if pretrained else 1)
