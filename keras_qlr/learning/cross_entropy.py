"""The cross-entropy method over Bernoulli and categorical variables, with ask and tell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["CrossEntropy", "Sample"]


class Sample(NamedTuple):
    bits: np.ndarray  # Shape (candidates, Bernoulli variables).
    choices: np.ndarray  # Shape (candidates, categorical variables).


class CrossEntropy:
    """Minimises a score by moving independent distributions toward each generation's elite.

    After each `tell`, p <- decay * (smoothing * elite mean + (1 - smoothing) * p), and each q
    likewise without the decay (Szita and Lőrincz, JAIR 30, 2007).

    Args:
        bits: the probability that each Bernoulli variable is 1.
        choices: the probabilities of each categorical variable.
        decay: below 1, it favours zeros.
    """

    def __init__(
        self,
        bits: Sequence[float] | np.ndarray = (),
        choices: Sequence[np.ndarray] = (),
        elite_fraction: float = 0.1,
        smoothing: float = 0.6,
        decay: float = 1.0,
    ) -> None:
        shares = {"elite_fraction": elite_fraction, "smoothing": smoothing, "decay": decay}
        for name, share in shares.items():
            if not 0 < share <= 1:
                raise ValueError(f"{name} must be above 0 and at most 1, got {share}")
        self.bits = np.array(bits, float)
        self.choices = [np.array(q, float) / np.sum(q) for q in choices]
        self.elite_fraction, self.smoothing, self.decay = elite_fraction, smoothing, decay

    def ask(self, candidates: int, rng: np.random.Generator) -> Sample:
        choices = [rng.choice(len(q), candidates, p=q) for q in self.choices]
        return Sample(
            rng.random((candidates, len(self.bits))) < self.bits,
            np.array(choices, int).reshape(len(choices), candidates).T,
        )

    def elite(self, scores: np.ndarray) -> np.ndarray:
        """The indices of the best scores, best first. NaN is never among them."""
        ranked = np.argsort(scores, kind="stable")[: math.ceil(self.elite_fraction * len(scores))]
        return ranked[~np.isnan(np.asarray(scores)[ranked])]

    def tell(
        self, sample: Sample, scores: np.ndarray, used: np.ndarray | None = None
    ) -> np.ndarray:
        """Learn from a sample's scores, and return its elite.

        `used` marks the entries of `sample.choices` that had an effect; the others are not counted.
        """
        if len(scores) != len(sample.bits):
            raise ValueError(f"got {len(scores)} scores for {len(sample.bits)} candidates")
        elite = self.elite(scores)
        if not len(elite):
            return elite
        mean = sample.bits[elite].mean(axis=0)
        self.bits = self.decay * (self.bits + self.smoothing * (mean - self.bits))
        for i, q in enumerate(self.choices):
            drawn = sample.choices[elite if used is None else elite[used[elite, i]], i]
            if len(drawn):
                q += self.smoothing * (np.bincount(drawn, minlength=len(q)) / len(drawn) - q)
        return elite
