"""The base of every part of the controller: it declares its own settings and its own state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

__all__ = ["SETTINGS", "Part", "Setting", "Values", "per_run", "setting", "state"]

Values = Mapping[str, np.ndarray]
"""Each setting's value for each run, by its full name."""


class Setting(NamedTuple):
    """A tuned number that a policy carries. A file, or a search, may set it from low to high."""

    default: float
    low: float
    high: float
    meaning: str
    spread: float = 0  # The deviation of its logarithm with which learning begins to vary it.


@dataclass(frozen=True)
class _State:
    start: float


SETTINGS: dict[str, Setting] = {}
"""The settings of all the parts that have been imported, as "part.setting"."""


def setting(default: float, low: float, high: float, meaning: str, spread: float = 0) -> Any:
    """Declare a setting in a part's class. An instance has it as an array over the runs."""
    return Setting(float(default), float(low), float(high), meaning, spread)


def state(start: float = np.nan) -> Any:
    """Declare an array over the runs that a part remembers. NaN stands for "not seen yet"."""
    return _State(start)


def per_run(settings: Sequence[Mapping[str, float]], runs: int) -> Values:
    """The values from one policy's settings for each run, or from one that serves them all."""
    table = np.array([[given[name] for given in settings] for name in SETTINGS])
    return dict(zip(SETTINGS, np.broadcast_to(table, (len(table), runs)), strict=True))


class Part:
    """Subclasses pass `name=`, under which their settings and their state are stored."""

    name: ClassVar[str]
    _settings: ClassVar[list[str]]
    _state: ClassVar[dict[str, float]]

    def __init_subclass__(cls, name: str = "") -> None:
        declared = vars(cls).items()
        settings = {key: value for key, value in declared if isinstance(value, Setting)}
        cls._state = {key: value.start for key, value in declared if isinstance(value, _State)}
        cls.name, cls._settings = name, list(settings)
        SETTINGS.update({f"{name}.{key}": value for key, value in settings.items()})

    def __init__(self, values: Values) -> None:
        runs = len(next(iter(values.values())))
        vars(self).update({key: values[f"{self.name}.{key}"] for key in self._settings})
        vars(self).update({key: np.full(runs, start, float) for key, start in self._state.items()})

    def begin_fit(self, renewed: np.ndarray) -> None:
        """Called when a run goes on in another `fit`, with the runs that get new snapshots."""

    def start_over(self, where: np.ndarray) -> None:
        """Called with the runs that are about to be undone to their initial weights."""

    def _forget(self, where: np.ndarray, *fields: str) -> None:
        """Give these fields, or all, the values that they start with."""
        for key in fields or self._state:
            setattr(self, key, np.where(where, self._state[key], getattr(self, key)))

    def stored(self) -> dict[str, np.ndarray]:
        return {f"{self.name}.{key}": getattr(self, key) for key in self._state}

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        """Take up stored state. A field that is missing, or has another shape, starts afresh."""
        for key in self._state:
            value = stored.get(f"{self.name}.{key}")
            if value is not None and value.shape == getattr(self, key).shape:
                setattr(self, key, value)
