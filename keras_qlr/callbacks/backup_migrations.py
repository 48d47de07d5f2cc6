"""Bringing the backups of earlier releases up to today's format."""

from typing import Any

import numpy as np

__all__ = ["migrate"]

_LOSSES = (
    "highest lowest level window_steps window_envelope last_steps last_loss slow_loss saved_loss "
    "val last_val slow_val best_val last_best best_epoch"
)
# Version 1 had one record of arrays, where each part now has its own.
_ARRAYS_OF_VERSION_1 = {
    **{name: f"losses.{name}" for name in _LOSSES.split()},
    **{name: f"not_finite.{name}" for name in ("strikes", "failures", "failed_epoch")},
    "window_loss": "losses.window_sum",
    "base": "rate.base",
    "last_factor": "rate.last_factor",
    "target": "opening.speed",
    "anchor": "opening.anchor",
    "evenness": "opening.evenness",
    "calibrations_left": "opening.checks_left",
    "ceiling": "ceiling.height",
    "cooling": "envelope.cooling",
    "to_beat": "patience.to_beat",
    "waited": "patience.waited",
    "first_sample": "samples.first",
    "checked_sample": "samples.checked",
    "last_sample": "samples.decided",
    "saved_sample": "samples.saved",
    "last_move": "samples.last_move",
    "saved_move": "samples.saved_move",
}


def migrate(
    header: dict[str, Any], arrays: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    if header["format_version"] == 1:
        arrays = {_ARRAYS_OF_VERSION_1.get(name, name): value for name, value in arrays.items()}
        # Its snapshot was that of the best validated epoch.
        arrays["best_weights.val"] = arrays["best_weights.worth"] = arrays["losses.best_val"]
        arrays["losses.first_epoch_loss"] = arrays["losses.highest"]
        arrays["best_weights.learned"] = arrays["best_weights.settled"] = np.ones(1)
        del header["clock"]["patience"]  # It comes from the resumed fit's own EarlyStopping.
        header["profile"] = header.pop("traits")
        del header["profile"]["pace"], header["profile"]["plain_rate"]  # Now from the settings.
        _add_kept_steps(header)
    return header, arrays


def _add_kept_steps(header: dict[str, Any]) -> None:
    """Version 1 did not say how far an undo went back. It is taken to be one decision."""
    step = 0
    for decision in header["decisions"]:
        kept, step = (decision["step"] - step) * (not decision["undone"]), decision["step"]
        decision |= {"kept": kept, "own_rate": max(header["own_rates"])}
