"""The options of a learning job, checked without loading Keras."""

import math
from dataclasses import dataclass

__all__ = ["DEFAULT_MINUTES", "JobOptions"]

DEFAULT_MINUTES = 2.0


@dataclass
class JobOptions:
    """Learning ends at `rounds` or `minutes`, whichever is first; with neither, in two minutes."""

    method: str = "q"
    rounds: int | None = None
    minutes: float | None = None
    seed: int = 0
    loss_only: bool = False
    trace_decay: float = 0.9

    def __post_init__(self) -> None:
        if self.method not in ("q", "ce"):
            raise ValueError(f'method must be "q" or "ce", got {self.method!r}')
        if self.loss_only and self.method == "ce":
            raise ValueError('a loss-only policy is a table, so it needs the method "q"')
        if self.rounds is not None and self.rounds < 1:
            raise ValueError(f"rounds must be at least 1, got {self.rounds}")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise ValueError(f"minutes must be above 0 and finite, got {self.minutes}")
        if self.seed < 0:
            raise ValueError(f"seed must not be negative, got {self.seed}")
        if not 0 <= self.trace_decay <= 1:
            raise ValueError(f"the trace decay must be from 0 to 1, got {self.trace_decay}")
        if self.rounds is None and self.minutes is None:
            self.minutes = DEFAULT_MINUTES
