"""What a guard is, and what it can ask for."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from keras_qlr.observation.parts import Part
from keras_qlr.observation.view import NONE, View

__all__ = ["Guard", "Intervention"]


class Intervention(NamedTuple):
    """What a guard wants. Each field is an array over the runs, or one value for all.

    Attributes:
        where: The runs that it fires for. The first guard that fires for a run has its way, and
            the policy is not asked.
        cause, factor, undo: The name of its reason, the factor on the base rate, and whether the
            run goes back to its snapshot.
        overrules: Whether `factor` and `undo` also apply where an earlier guard has fired.
        new_window: Whether the open window is dropped where this guard has its way.
        new_level: The runs whose present loss counts as normal from now on.
        takes_raise_back: The runs whose last decision no longer counts as a raise.
        floor, ceiling: Bounds on where the policy may move the base, whether or not it fires.
    """

    where: np.ndarray | bool = False
    cause: np.ndarray | str = NONE
    factor: np.ndarray | float = 1.0
    undo: np.ndarray | bool = False
    overrules: bool = False
    new_window: bool = False
    new_level: np.ndarray | bool = False
    takes_raise_back: np.ndarray | bool = False
    floor: np.ndarray | float = 0.0
    ceiling: np.ndarray | float = np.inf


class Guard(Part):
    """Owns its settings and its state, sees a view, and writes to nothing but itself."""

    reasons: ClassVar[Mapping[str, str]] = {}  # For each of its causes, in plain words.

    def check(self, view: View) -> Intervention | None:
        raise NotImplementedError
