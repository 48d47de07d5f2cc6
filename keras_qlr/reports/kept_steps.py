"""The steps that a run's final weights trained on, from the record of its decisions."""

from collections.abc import Sequence
from typing import NamedTuple

from keras_qlr.reports.decisions import Decision

__all__ = ["Stretch", "kept_stretches"]


class Stretch(NamedTuple):
    """Batches at one rate."""

    end: int  # The number of kept batches up to its last.
    rate: float
    epoch: int


def kept_stretches(decisions: Sequence[Decision]) -> list[Stretch]:
    stretches: list[Stretch] = []
    end = 0
    for decision in decisions:
        end = max(end + decision["kept"], 0)
        while stretches and stretches[-1].end > end:
            stretches.pop()
        if decision["kept"] > 0:
            stretches.append(Stretch(end, decision["rate_before"], decision["epoch"]))
    return stretches
