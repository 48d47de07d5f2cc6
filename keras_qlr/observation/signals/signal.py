"""How a signal is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keras_qlr.observation.view import View

__all__ = ["FLAG", "HALF_DECADES", "Signal", "signal"]

FLAG = (0.5,)
HALF_DECADES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)

type Compute = Callable[[View], Any]


@dataclass(frozen=True)
class Signal:
    compute: Compute  # Gives a value for each run, or one for all.
    phrase: str
    style: str  # How a value reads: "number", "percent" or "flag".
    edges: tuple[float, ...]  # Where learners may cut the signal into bins.
    reads_model: bool  # Whether it needs more than the losses and the time.


def signal(
    phrase: str, style: str, edges: tuple[float, ...], reads_model: bool = False
) -> Callable[[Compute], Signal]:
    """Make a function of the view into the signal of the same name."""
    return lambda compute: Signal(compute, phrase, style, edges, reads_model)
