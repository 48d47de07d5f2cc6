"""Bringing the `learn` checkpoints of earlier releases up to today's format."""

import re
from typing import Any

import numpy as np

from keras_qlr.policy.files import from_json
from keras_qlr.policy.settings import OPENING_SPEEDS

__all__ = ["migrate"]

# Version 1 stored its samples by position, in these orders.
_SIGNALS_OF_VERSION_1 = (
    "progress warm_up steps epochs planned_steps planned_epochs epoch_steps patience "
    "loss_change loss_trend loss_left validated val_change val_trend val_excess val_gap "
    "stale_epochs gain last_factor moved speed cosine outward distance idle sgd_rate evenness "
    "momentum batch_norm stale_statistics cross_entropy pretrained new_head "
)
_ACTIONS_OF_VERSION_1 = "keep,x0.1,x0.3,x0.6,x1.7,x3,x10,undo and x0.1,undo and x0.5"
_OPENING_FACTORS_OF_VERSION_1 = (0.1, 0.3, 0.6, 1, 1.7, 3, 10)


def migrate(
    header: dict[str, Any], arrays: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The policies inside are policy files, and migrate when they are read."""
    if header["format_version"] == 1:
        arrays["signal_names"] = _SIGNALS_OF_VERSION_1.split()
        arrays["action_names"] = _ACTIONS_OF_VERSION_1.split(",")
        if "odds10" in arrays:
            arrays |= _opening_as_gaussian(arrays.pop("odds10"), str(arrays["contestants"][0]))
        if job := header.get("job"):  # `learn_policy` called any model's job a regression.
            job["tasks"] = re.sub(
                r"^(data: [^;]*)taken as regression(?= \[\w+\]; model )",
                r"\1with the targets as given",
                job["tasks"],
            )
    return header, arrays


def _opening_as_gaussian(odds: np.ndarray, start: str) -> dict[str, Any]:
    """A rule search chose among a few factors on the starting policy's opening speeds."""
    logs, settings = np.log(_OPENING_FACTORS_OF_VERSION_1), from_json(start).settings
    return {
        "tuned": OPENING_SPEEDS,
        "tuned_mean": np.log([settings[name] for name in OPENING_SPEEDS]) + odds @ logs,
        "tuned_spread": np.full(2, np.sqrt(odds @ (logs - odds @ logs) ** 2)),
    }
