"""The cross-entropy method over a policy's settings: a Gaussian over their logarithms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.observation.profile import Profile
from keras_qlr.policy.settings import SETTINGS

__all__ = ["MIX_SPREADS", "SettingsSearch", "Variations", "own_spreads"]

_IMAGINED = 4000
_ELITE = 0.15
_SMOOTHING = 0.7

MIX_SPREADS = {name: known.spread for name, known in SETTINGS.items() if known.spread}


def own_spreads(profile: Profile, stops_early: bool = False) -> dict[str, float]:
    """The settings that matter to one model, each with the deviation of its logarithm.

    These are wider than the mix's: one model's best opening is often three times off the usual.
    """
    has_unit = f"optimizer.{profile.optimizer.lower()}_unit" in SETTINGS
    spreads = {
        "opening.fresh": 1.1 * (not profile.pretrained),
        "opening.pretrained": 1.2 * (profile.pretrained or profile.unsure),
        "opening.trust": 0.7 * profile.pretrained,
        "opening.highest": 1.0 * has_unit,
        "limits.highest": 0.7 * has_unit,
        "envelope.warm_up_share": 0.6 * (not stops_early),
        "envelope.warm_up_epochs": 0.6,
        "envelope.decay_power": 0.5,
        "envelope.cooling_depth": 1.0 * stops_early,
        "envelope.cooling_after": 0.6 * stops_early,
        "envelope.cooling_kept": 0.8 * stops_early,
        "trial.latest": 0.4,
    }
    return {name: spread for name, spread in spreads.items() if spread}


class Variations(NamedTuple):
    """Runs of one task that differ only in their settings."""

    deviations: np.ndarray  # Shape (runs, settings), in spreads from the mean.
    regrets: np.ndarray


class SettingsSearch:
    """Varies the settings in `spreads`, but for those that a value of 0 switches off."""

    def __init__(
        self, start: Mapping[str, float], spreads: Mapping[str, float] = MIX_SPREADS
    ) -> None:
        self._start = dict(start)
        self.names = [name for name in spreads if start[name] > 0]
        self.mean = np.log([start[name] for name in self.names])
        self.spread = np.array([spreads[name] for name in self.names])
        self._limits = np.array([SETTINGS[name][1:3] for name in self.names]).reshape(-1, 2).T

    def ask(self, candidates: int, rng: np.random.Generator) -> np.ndarray:
        """Deviations, in opposite pairs."""
        half = rng.normal(size=((candidates + 1) // 2, len(self.names)))
        return np.vstack([half, -half])[:candidates]

    def settings(self, deviation: np.ndarray | float = 0) -> dict[str, float]:
        values = np.clip(np.exp(self.mean + self.spread * deviation), *self._limits)
        rounded = (float(f"{value:.3g}") for value in values)
        return self._start | dict(zip(self.names, rounded, strict=True))

    def tell(self, tasks: Sequence[Variations], rng: np.random.Generator) -> None:
        """Learn from tasks that each met new candidates.

        One run says little about a candidate. So a parabola in each setting is fitted to all the
        regrets, and the elite is chosen by that fit.
        """
        x = np.vstack([_centred(_parabolas(task.deviations)) for task in tasks])
        y = np.concatenate([_centred(task.regrets) for task in tasks])
        weights = np.linalg.solve(x.T @ x + 10 * np.eye(x.shape[1]), x.T @ y)
        # Noise as large as the fit's own error keeps the distribution still where nothing is known.
        error = 2 * np.std(y - x @ weights) * np.sqrt(x.shape[1] / len(y))
        imagined = self.ask(_IMAGINED, rng)
        scores = _parabolas(imagined) @ weights + rng.normal(0, error, _IMAGINED)
        self.move_to(imagined[scores <= np.quantile(scores, _ELITE)])

    def move_to(self, elite: np.ndarray) -> None:
        """Move toward the best candidates' deviations. The fewer, the less the spread shrinks."""
        self.mean = self.mean + _SMOOTHING * self.spread * elite.mean(axis=0)
        self.mean = np.clip(self.mean, *np.log(np.maximum(self._limits, 1e-30)))
        variance = (len(elite) * elite.var(axis=0) + 2) / (len(elite) + 2)
        self.spread = self.spread * (1 + _SMOOTHING * (np.sqrt(variance) - 1))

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
