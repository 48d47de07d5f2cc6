"""The cross-entropy method over a policy's settings: a Gaussian over their logarithms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.policy.settings import SETTINGS

__all__ = ["SettingsSearch", "Variations"]

_IMAGINED = 4000
_ELITE = 0.15
_SMOOTHING = 0.7


class Variations(NamedTuple):
    """Runs of one task that differ only in their settings."""

    deviations: np.ndarray  # Shape (runs, settings), in spreads from the mean.
    regrets: np.ndarray


class SettingsSearch:
    """Varies the settings that declare a `spread`, and are not switched off by a value of 0.

    One run says little about a candidate, and repeating it would leave few candidates. So every
    task meets new ones. A parabola in each setting is fitted to all their regrets, and the elite is
    chosen by that fit.
    """

    def __init__(self, start: Mapping[str, float]) -> None:
        self._start = dict(start)
        self.names = [name for name, known in SETTINGS.items() if known.spread and start[name] > 0]
        self.mean = np.log([start[name] for name in self.names])
        self.spread = np.array([SETTINGS[name].spread for name in self.names])
        self._limits = np.array([SETTINGS[name][1:3] for name in self.names]).T

    def ask(self, candidates: int, rng: np.random.Generator) -> np.ndarray:
        """Deviations, in opposite pairs."""
        half = rng.normal(size=((candidates + 1) // 2, len(self.names)))
        return np.vstack([half, -half])[:candidates]

    def settings(self, deviation: np.ndarray | float = 0) -> dict[str, float]:
        values = np.clip(np.exp(self.mean + self.spread * deviation), *self._limits)
        rounded = (float(f"{value:.3g}") for value in values)
        return self._start | dict(zip(self.names, rounded, strict=True))

    def tell(self, tasks: Sequence[Variations], rng: np.random.Generator) -> None:
        x = np.vstack([_centred(_parabolas(task.deviations)) for task in tasks])
        y = np.concatenate([_centred(task.regrets) for task in tasks])
        weights = np.linalg.solve(x.T @ x + 10 * np.eye(x.shape[1]), x.T @ y)
        # Noise as large as the fit's own error keeps the distribution still where nothing is known.
        error = 2 * np.std(y - x @ weights) * np.sqrt(x.shape[1] / len(y))
        imagined = self.ask(_IMAGINED, rng)
        scores = _parabolas(imagined) @ weights + rng.normal(0, error, _IMAGINED)
        elite = imagined[scores <= np.quantile(scores, _ELITE)]
        self.mean = self.mean + _SMOOTHING * self.spread * elite.mean(axis=0)
        self.mean = np.clip(self.mean, *np.log(np.maximum(self._limits, 1e-30)))
        self.spread = self.spread * (1 + _SMOOTHING * (elite.std(axis=0) - 1))

    def state(self) -> dict[str, Any]:
        return {"tuned": self.names, "tuned_mean": self.mean, "tuned_spread": self.spread}

    def restore(self, state: Mapping[str, Any]) -> None:
        for i, name in enumerate(state.get("tuned", ())):
            if name in self.names:
                place = self.names.index(name)
                self.mean[place], self.spread[place] = (
                    state["tuned_mean"][i],
                    state["tuned_spread"][i],
                )


def _parabolas(deviations: np.ndarray) -> np.ndarray:
    return np.hstack([deviations, deviations**2])


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=0)
