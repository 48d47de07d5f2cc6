"""Whether paired runs show that one policy is better than another."""

import math

import numpy as np
from scipy.stats import t as student

__all__ = ["plainly_ahead"]

_LEAST_GAIN = 0.001


def plainly_ahead(scores: np.ndarray, rivals: np.ndarray, confidence: float) -> bool:
    """Whether `scores` are lower than `rivals` on the same tasks, by a one-sided t-test.

    It takes two tasks or more.
    """
    gains = rivals - scores
    noise = student.ppf(confidence, len(gains) - 1) * gains.std(ddof=1) / math.sqrt(len(gains))
    return bool(gains.mean() > max(noise, _LEAST_GAIN))
