"""What happened in a run, in one line."""

from collections.abc import Sequence

import numpy as np

from keras_qlr.reports.decisions import Decision
from keras_qlr.reports.kept_steps import kept_stretches

__all__ = ["closing_line"]

_NO_PROGRESS = 0.02
_COOLING_GAIN = 0.03  # The share by which the decay alone may lower a plateau's loss.
_MOST_NOISE = 0.1  # The share of a plateau's loss that a high rate may add to it.
_SETTLING_STEPS = 32  # By then a model has mostly learned to predict the mean.
_EARLY_STEPS = 128
_FEWEST_STEPS, _FEWEST_VALIDATIONS = 100, 4  # That a diagnosis needs.


def closing_line(decisions: Sequence[Decision], restored_epoch: int | None = None) -> str:
    """`restored_epoch` is the one whose weights another callback is about to bring back."""
    kept = kept_stretches(decisions)
    peak = max(d["rate_before"] for d in decisions if d["cause"] != "calibration" or not kept[1:])
    undos = sum(
        d["undone"] for d in decisions if d["cause"] not in ("calibration", "best_was_earlier")
    )
    epoch = restored_epoch if restored_epoch is not None else kept[-1].epoch if kept else None
    weights = "that it came with" if epoch is None else f"of epoch {epoch + 1}"
    own = decisions[-1]["own_rate"]
    line = (
        f"keras_qlr: the learning rate peaked at {peak:.2g} (yours: {own:.2g}), "
        f"with {undos or 'no'} undo{'s' * (undos != 1)}. The model has the weights {weights}."
    )
    return " ".join(filter(None, [line, _plateau(decisions) or _no_generalising(decisions)]))


def _plateau(decisions: Sequence[Decision]) -> str | None:
    """Whether the loss ended at its early level, and was plainly below it in no third of the rest.

    Steps just after a start, or after starting over, do not set a level. But a small fall to where
    they had already been is no progress.
    """
    steps, losses, rates = (
        np.array([d[key] for d in decisions], float) for key in ("step", "loss", "rate_before")
    )
    starts = [0, *(d["step"] * (d["cause"] == "collapsed") for d in decisions[:-1])]
    settled = steps > np.maximum.accumulate(starts) + _SETTLING_STEPS
    weights = np.diff(steps, prepend=steps[0]) * (np.isfinite(losses) & settled)
    part = np.searchsorted(np.linspace(min(_EARLY_STEPS, steps[-1] / 3), steps[-1], 4)[:3], steps)
    counts = np.bincount(part, weights)
    if steps[-1] < _SETTLING_STEPS + _FEWEST_STEPS or not (counts[0] and counts[1:].any()):
        return None
    means = np.bincount(part, weights * np.nan_to_num(losses))[counts > 0] / counts[counts > 0]
    first, size = means[0], abs(means[0])
    level = max(np.nanmin([first, *losses[~settled]]), first - _MOST_NOISE * size)
    if means.min() < level - _COOLING_GAIN * size or means[-1] > first + _NO_PROGRESS * size:
        return None
    return (
        f"The loss never left its plateau near {means[-1]:.3g} at any rate from "
        f"{rates[weights > 0].min():.1g} to {rates[weights > 0].max():.1g}, so the rate is not "
        "the trouble: look at the data, the labels and the model."
    )


def _no_generalising(decisions: Sequence[Decision]) -> str | None:
    values = [d["monitored"] for d in decisions if d["monitored"] is not None]
    if len(values) < _FEWEST_VALIDATIONS or min(values) < values[0] - _NO_PROGRESS * abs(values[0]):
        return None
    return (
        "Validation was never clearly better than at its first reading, so the rate is not the "
        "trouble: the model overfits, had nothing left to learn, or is validated on other data."
    )
