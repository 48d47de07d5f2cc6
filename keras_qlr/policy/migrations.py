"""Bringing the policy files of earlier releases up to today's format."""

from typing import Any

from keras_qlr.policy.schema import Number, Strict

__all__ = ["migrate"]

# What was fixed in the code that read version 1. These stay as they are when the defaults change.
_SETTINGS_OF_VERSION_1: dict[str, dict[str, float]] = {
    "best_weights": {"first_save": 32},
    "ceiling": {"after_rise": 0.7, "after_weight_jump": 0.5, "growth": 1.15, "rise": 0.5},
    "not_finite": {"first_cut": 0.3, "second_cut": 0.1, "later_cut": 0.01, "most_failures": 5},
    "setback": {"rise": 1, "first_rise": 10, "cut": 0.3},
    "envelope": {
        "cooling_after": 0.3,
        "cooling_depth": 0.05,
        "cooling_kept": 0.6,
        "cooling_steps": 0,
        "decay_power": 1,
        "endless_decay": 0.5,
        "endless_epoch": 1,
        "last_share": 0.001,
        "short_epoch": 32,
        "warm_up_epochs": 10,
        "warm_up_share": 0.25,
        "warm_up_steps": 2000,
    },
    "failed_raise": {
        "deepest_cut": 0.3,
        "gain": 1.05,
        "mildest_cut": 0.5,
        "rise": 1,
        "val_rise": 0.1,
    },
    "limits": {"blind_gain": 3, "highest": 3, "highest_gain": 10000, "lowest_gain": 0.0001},
    "opening": {
        "batch_norm": 2,
        "depth_power": 0,
        "highest": 0.3,
        "length_power": 0,
        "new_head": 2,
        "pretrained_batch_norm": 1,
        "short_power": 0,
        "step_power": 0.75,
        "trust": 0,
    },
    "optimizer": {
        "adadelta_pace": 1,
        "adadelta_unit": 100,
        "adagrad_pace": 2,
        "adagrad_unit": 10,
        "adam_pace": 1,
        "adamax_pace": 3,
        "lamb_pace": 0.2,
        "lion_pace": 0.2,
        "momentum_power": 0.6,
        "muon_pace": 0.3,
        "rmsprop_pace": 2,
        "sgd_pace": 1,
        "sgd_unit": 1,
    },
    "weight_jump": {"cut": 0.1, "limit": 8},
}


class _OpeningOfVersion1(Strict):
    fresh: Number
    pretrained: Number


class _Version1(Strict):
    opening: _OpeningOfVersion1 | None


def migrate(document: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        opening = _Version1.model_validate(document).opening
        speeds = opening.model_dump() if opening else {"fresh": 0, "pretrained": 0}
        settings = _SETTINGS_OF_VERSION_1 | {"opening": _SETTINGS_OF_VERSION_1["opening"] | speeds}
        document = document | {"settings": settings}
    return document
