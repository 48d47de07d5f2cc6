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
        overrules: Whether `factor` and `undo` also apply where an earlier guard has fired. An
            undo then gives the cause, unless that guard undid too.
        new_window: Whether the open window is dropped where this guard has its way.
        floor, ceiling: Bounds on where the policy may move the base, whether or not it fires.
        new_level: A loss that counts as normal from now on, or NaN.
        save: The runs whose weights become their snapshots.
        doubted: The runs whose weights must not, as they may be harmed.
        allows_undo: The runs for which there is evidence for an undo by the policy.
        forget_best: The runs whose validation is measured from the present reading on.
        takes_raise_back: The runs whose last decision no longer counts as a raise.
        starts_over: The runs that are undone to their initial weights, which become the snapshot.
    """

    where: np.ndarray | bool = False
    cause: np.ndarray | str = NONE
    factor: np.ndarray | float = 1.0
    undo: np.ndarray | bool = False
    overrules: bool = False
    new_window: bool = False
    floor: np.ndarray | float = 0.0
    ceiling: np.ndarray | float = np.inf
    new_level: np.ndarray | float = np.nan
    save: np.ndarray | bool = False
    doubted: np.ndarray | bool = False
    allows_undo: np.ndarray | bool = False
    forget_best: np.ndarray | bool = False
    takes_raise_back: np.ndarray | bool = False
    starts_over: np.ndarray | bool = False


class Guard(Part):
    """Owns its settings and its state, sees a view, and writes to nothing but itself."""

    reasons: ClassVar[Mapping[str, str]] = {}  # For each of its causes, in plain words.

    def check(self, view: View) -> Intervention | None:
        raise NotImplementedError

    def follow(self, undo: np.ndarray) -> None:
        """Called after a check at which some runs went back to their snapshots."""
