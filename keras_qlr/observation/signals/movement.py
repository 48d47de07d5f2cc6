"""How the sampled weights move."""

import numpy as np

from keras_qlr.observation.signals.signal import HALF_DECADES, signal
from keras_qlr.observation.view import View

_STRAIGHT, _NEAR = 0.45, 0.1


def _random_walk(steps: np.ndarray, view: View) -> np.ndarray:
    """The variance that n steps of pure noise add up to: n - 2m (1 - m^n) / (1 - m^2), where m is
    the momentum, which shortens brief moves and lines them up."""
    momentum = min(view.profile.momentum, 0.999)
    return steps - 2 * momentum * (1 - momentum**steps) / (1 - momentum**2)


@signal("the weights' movement", "percent", (*HALF_DECADES, 0.6, 1.5), reads_model=True)
def moved(view: View) -> np.ndarray:
    return view.weights.relative_size(view.move, view.samples.decided)


@signal(
    "the weights' speed",
    "number",
    (0.003, 0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1, 1.7, 3, 6, 15),
    reads_model=True,
)
def speed(view: View) -> np.ndarray:
    return _as_speed(view.weights.reach(view.move, view.samples.decided), view)


def inner_speed(view: View) -> np.ndarray:
    """The median speed of the kernels before the last, or that of the only one."""
    reaches = view.weights.reaches(view.move, view.samples.decided)
    return _as_speed(np.median(reaches[:, : max(reaches.shape[1] - 1, 1)], axis=1), view)


@signal(
    "the inner layers' share of their first speed",
    "number",
    (0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1, 2, 4),
    reads_model=True,
)
def slowdown(view: View) -> np.ndarray:
    """For each unit of the rate, so that a cut does not lower it."""
    return inner_speed(view) * view.opening.anchor / view.base / view.opening.first_speed


def _as_speed(reach: np.ndarray, view: View) -> np.ndarray:
    """The window's reach / the root of its steps' random walk / its mean envelope."""
    spread = np.sqrt(_random_walk(view.losses.window_steps, view))
    return reach / spread * view.losses.window_steps / view.losses.window_envelope


@signal(
    "agreement with the last move",
    "number",
    (-0.8, -0.6, -0.45, -0.3, -0.15, -0.01, 0.01, 0.15, 0.3, 0.45, 0.6, 0.8, 0.93),
    reads_model=True,
)
def cosine(view: View) -> np.ndarray:
    """tanh(artanh(cosine) - artanh(c)), where c is the cosine that noise and momentum give."""
    now, before = view.losses.window_steps, view.losses.last_steps
    this, last, both = _random_walk(np.array([now, before, now + before]), view)
    chance = np.minimum((both - this - last) / (2 * np.sqrt(this * last)), 0.98)
    measured = np.clip(view.weights.cosine(view.move, view.samples.last_move), -0.999, 0.999)
    return np.tanh(np.arctanh(measured) - np.arctanh(chance)) * view.samples.last_move.any(axis=1)


@signal(
    "agreement with the way so far",
    "number",
    (-0.2, -0.05, 0.05, 0.15, 0.3, 0.45, 0.6, 0.8),
    reads_model=True,
)
def outward(view: View) -> np.ndarray:
    return view.weights.cosine(view.move, view.samples.decided - view.samples.first)


@signal(
    "the distance from the start",
    "percent",
    (0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.2, 2, 4),
    reads_model=True,
)
def distance(view: View) -> np.ndarray:
    return view.weights.relative_size(view.sample - view.samples.first, view.samples.first)


@signal("the share of idle weights", "percent", (0.03, 0.1, 0.2, 0.35, 0.5, 0.7), reads_model=True)
def idle(view: View) -> np.ndarray:
    return view.weights.idle(view.move)


def plainly_cold(view: View) -> np.ndarray:
    """Whether the weights keep going the same way or, if they are new, have hardly moved."""
    unmoved = (distance.compute(view) < _NEAR) & (not view.profile.pretrained)
    return (cosine.compute(view) > _STRAIGHT) | unmoved
