"""When a run is checked, and when its policy decides."""

import math
from dataclasses import dataclass

__all__ = ["Clock"]

_DECISIONS_A_RUN = 12  # At least; windows are shorter early on.
_SHORTEST_WINDOW = 4
_LONGEST_UNCHECKED = 1000


@dataclass
class Clock:
    """The time of a run in optimizer steps. A population shares one: undoing does not rewind it.

    The guards see every check. The first two steps and every epoch end are checks, and the policy
    decides at those that close a window. Windows double at first, then last an epoch (16 steps at
    least) or a seventh of the run so far, and never over a twelfth of the planned run.
    """

    epochs: int
    epoch_steps: int | None  # None until the first epoch of a stream has ended.
    epoch: int = 0
    offset: int = 0  # Steps into this epoch.
    steps: int = 0
    decided_at: int = 0
    longest_span: int | None = None  # Set while a run needs its next check soon.
    open_ended: bool = False  # Whether the run has no known end, as in a loop of one-epoch fits.

    @property
    def length(self) -> int:
        """Steps in an epoch; for a stream not yet seen to end, a guess that stays ahead."""
        if self.epoch_steps is None:
            return max(4 * self.offset, 64)
        return max(self.epoch_steps, self.offset + 1)

    @property
    def planned(self) -> int:
        return self.epochs * self.length

    @property
    def position(self) -> int:
        return self.epoch * self.length + self.offset

    @property
    def finished(self) -> bool:
        return self.epoch >= self.epochs

    @property
    def window(self) -> float:
        growing = max(min(self.decided_at, max(self.length, 16)), self.decided_at / 7)
        return max(min(growing, self.planned / _DECISIONS_A_RUN), _SHORTEST_WINDOW)

    def span(self) -> int:
        """Steps from now to the next check."""
        usual = self._usual_span()
        return min(usual, self.longest_span or usual)

    def _usual_span(self) -> int:
        if self.steps < 2:
            return 1
        left = self.length - self.offset
        if self.decided_at == 0:
            return min(left, max(_SHORTEST_WINDOW - self.steps, 1))
        pieces = max(round(left / min(self.window, _LONGEST_UNCHECKED)), 1)
        return math.ceil(left / pieces)

    def extend(self, epochs: int | None, epoch_steps: int | None) -> None:
        """Go on to `epochs`. None is no known end."""
        self.open_ended = epochs is None
        self.epochs = epochs or self.epoch + 1000
        self.epoch_steps = epoch_steps or self.epoch_steps

    def advance(self, steps: int, epoch_end: bool) -> bool:
        """Move to a check, and say whether it closes a window."""
        window = self.window
        self.steps += steps
        self.offset += steps
        if epoch_end:
            self.epoch_steps = max(self.offset, 1)
            self.epoch += 1
            self.offset = 0
        closes = self.steps - self.decided_at >= 0.6 * window
        closes |= epoch_end and window <= self.length
        if closes:
            self.decided_at = self.steps
        return closes
