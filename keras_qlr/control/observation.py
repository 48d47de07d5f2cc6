"""Working out the signals at the end of a window."""

from typing import Any

import numpy as np

from keras_qlr.control.clock import Clock
from keras_qlr.control.memory import Memory
from keras_qlr.control.signals import SIGNALS, loss_zero, relative_change
from keras_qlr.control.weights import Traits, WeightProbe, random_walk

__all__ = ["observe"]


def observe(
    memory: Memory,
    clock: Clock,
    traits: Traits,
    probe: WeightProbe | None,
    sample: np.ndarray,
    validates_loss: bool,
) -> np.ndarray:
    """Finite signals of shape (runs, signals). Those that cannot be measured are 0."""
    values = _of_losses(memory, clock, validates_loss)
    if probe:
        values |= _of_model(memory, traits, probe, sample)
        values["stale_statistics"] = traits.batch_norm**clock.steps
        values["batch_norm"] = traits.batch_norm
    signals = np.zeros((len(memory.base), len(SIGNALS)))
    for column, name in enumerate(SIGNALS):
        signals[:, column] = values.get(name, 0)
    return np.clip(np.where(np.isnan(signals), 0, signals), -1e12, 1e12)


def _of_losses(m: Memory, clock: Clock, validates_loss: bool) -> dict[str, Any]:
    loss, zero = m.window_loss / m.window_steps, m.zero
    validated = np.isfinite(m.best_val)
    if validates_loss:
        val_zero = loss_zero(np.fmin(m.lowest, m.best_val), m.highest)
    else:
        val_zero = np.minimum(2 * m.best_val, 0)
    return {
        "progress": clock.position / clock.planned,
        "warm_up": clock.steps / clock.warm_up,
        "steps": clock.steps,
        "epochs": clock.steps / clock.length,
        "planned_steps": clock.planned,
        "planned_epochs": clock.epochs,
        "epoch_steps": clock.length,
        "patience": clock.patience.epochs if clock.patience else 0,
        "loss_change": relative_change(loss, m.last_loss, zero),
        "loss_trend": relative_change(loss, m.slow_loss, zero),
        "loss_left": 1 + relative_change(loss, m.highest, zero),
        "validated": validated,
        "val_change": relative_change(m.val, m.last_val, val_zero),
        "val_trend": relative_change(m.val, m.slow_val, val_zero),
        "val_excess": relative_change(m.val, m.last_best, val_zero),
        "val_gap": relative_change(m.val, loss, val_zero) * validates_loss,
        "stale_epochs": validated * (clock.epoch - m.best_epoch),
        "gain": m.base / m.anchor,
        "last_factor": m.last_factor,
    }


def _of_model(m: Memory, traits: Traits, probe: WeightProbe, sample: np.ndarray) -> dict[str, Any]:
    move = sample - m.last_sample
    moved, reach = probe.movement(move, m.last_sample)
    # Momentum alone shortens brief moves and lines them up. Speed and cosine are net of that.
    steps = np.array([m.window_steps, m.last_steps, m.window_steps + m.last_steps])
    this, last, both = random_walk(steps, min(traits.momentum, 0.999))
    chance = np.minimum((both - this - last) / (2 * np.sqrt(this * last)), 0.98)
    cosine = np.arctanh(np.clip(probe.cosine(move, m.last_move), -0.999, 0.999))
    return {
        "moved": moved,
        "speed": reach / np.sqrt(this) * m.window_steps / m.window_envelope,
        "cosine": np.tanh(cosine - np.arctanh(chance)) * m.last_move.any(axis=1),
        "outward": probe.cosine(move, m.last_sample - m.first_sample),
        "distance": probe.movement(sample - m.first_sample, m.first_sample)[0],
        "idle": probe.idle(move),
        "sgd_rate": m.base / traits.plain_unit(m.highest),
        "evenness": m.evenness,
        "momentum": traits.momentum,
        "cross_entropy": traits.cross_entropy,
        "pretrained": traits.pretrained,
        "new_head": traits.new_head,
    }
