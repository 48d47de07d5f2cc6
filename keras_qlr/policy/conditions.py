"""Conditions on signals: checking them, and saying them in words."""

import math
from collections.abc import Mapping

from keras_qlr.observation.signals import SIGNALS

__all__ = ["Condition", "check_condition", "describe"]

Condition = Mapping[str, tuple[float | None, float | None]]
"""Signal name to (low, high). It holds if low <= value < high for each; None is no bound."""


def check_condition(condition: Condition) -> None:
    for name, bounds in condition.items():
        if name not in SIGNALS:
            raise ValueError(f"unknown signal {name!r}; the signals are {', '.join(SIGNALS)}")
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise ValueError(f"{name} needs a pair of bounds (low, high), got {bounds!r}")
        given = [bound for bound in bounds if bound is not None]
        if (
            not given
            or not all(map(math.isfinite, given))
            or (len(given) == 2 and given[0] >= given[1])
        ):
            raise ValueError(f"{name} needs a finite bound, and low below high, got {bounds!r}")


def describe(condition: Condition) -> str:
    """A condition in plain words."""
    return " and ".join(_test(name, *bounds) for name, bounds in condition.items()) or "always"


def _test(name: str, low: float | None, high: float | None) -> str:
    signal = SIGNALS[name]
    if signal.style == "flag":
        return signal.phrase if high is None or high > 1 else f"not ({signal.phrase})"
    shown = [
        f"{100 * bound:g}%" if signal.style == "percent" else f"{bound:g}"
        for bound in (low, high)
        if bound is not None
    ]
    if len(shown) == 2:
        return f"{signal.phrase} is from {shown[0]} to {shown[1]}"
    if name == "val_excess" and low is not None and low > 0:
        return f"validation loss is {shown[0]} above its best"
    if name == "moved":
        return f"weights moved {'less than' if low is None else 'at least'} {shown[0]}"
    return f"{signal.phrase} is {'under' if low is None else 'at least'} {shown[0]}"
