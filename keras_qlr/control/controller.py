"""The one controller: readings in, rates and snapshot orders out, over an array of runs."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np

from keras_qlr.control.actions import FACTORS, KEEP, UNDOES
from keras_qlr.control.clock import Clock
from keras_qlr.control.policies import Team
from keras_qlr.control.signals import SIGNALS, loss_zero, relative_change
from keras_qlr.control.weights import Traits, WeightProbe, random_walk

__all__ = ["RATE_LIMITS", "Cause", "Controller", "Reading", "Verdict"]

RATE_LIMITS = (1e-20, 1e15)
_GAIN_LIMITS = (1e-4, 1e4)
_CUTS = np.array([1, 0.3, 0.1, 0.01])  # By the number of diverged checks in a row.
_OPENING_STEPS = 4  # Their losses set the level that counts as divergence.
_CALIBRATION_CHECKS = 8
_HIGHEST_PLAIN_OPENING = 0.4
_HIGHEST_BLIND_GAIN = 3  # For a pretrained model with no validation to show what it is losing.
_MOST_STRIKES = 3
_MOST_FAILURES = 5
_UNKNOWN = Traits()


class Cause(IntEnum):
    """Why a run's rate changed at a check."""

    NONE = 0
    POLICY = 1
    CALIBRATION = 2
    NOT_FINITE = 3
    LOSS_SOARED = 4
    LOSS_SHIFTED = 5
    BEST_WAS_EARLIER = 6


@dataclass
class Reading:
    """What was measured since the last check. Arrays have the runs on their first axis."""

    steps: int
    epoch_end: bool
    loss: np.ndarray | None  # Mean training loss; None if the model reports none in mid-epoch.
    validation: np.ndarray | None = None  # Lower is better.
    sample: np.ndarray | None = None


@dataclass
class Verdict:
    """What the driver must do: `save` these runs to their snapshots, and `undo` those to theirs."""

    save: np.ndarray
    undo: np.ndarray
    cause: np.ndarray
    factor: np.ndarray
    signals: np.ndarray | None  # These three are None between decisions.
    state: np.ndarray | None
    action: np.ndarray | None


@dataclass
class Memory:
    """All that the controller remembers of each run. NaN stands for "not seen yet"."""

    base: np.ndarray
    anchor: np.ndarray  # The base that the opening settled on.
    calibrations_left: np.ndarray
    pretrained: np.ndarray
    cross_entropy: np.ndarray
    momentum: np.ndarray
    evenness: np.ndarray
    last_factor: np.ndarray
    strikes: np.ndarray  # Diverged checks in a row.
    failures: np.ndarray  # Non-finite checks since the last epoch that had none.
    failed_epoch: np.ndarray
    highest: np.ndarray  # Of the training losses in the opening.
    lowest: np.ndarray
    window_steps: np.ndarray
    window_loss: np.ndarray  # Sums over the window's steps.
    window_envelope: np.ndarray
    last_loss: np.ndarray  # Of the last window.
    saved_loss: np.ndarray
    val: np.ndarray
    last_val: np.ndarray  # At the last decision.
    best_val: np.ndarray
    last_best: np.ndarray
    best_epoch: np.ndarray
    first_sample: np.ndarray
    checked_sample: np.ndarray
    last_sample: np.ndarray  # At the last decision.
    saved_sample: np.ndarray
    last_move: np.ndarray  # Over the last window.
    last_steps: np.ndarray
    saved_move: np.ndarray  # The one that led to the snapshot.


class Controller:
    """Steers `len(start_rate)` runs that share a clock. Rate = base x envelope, within bounds.

    The driver snapshots each run, then repeats: train `clock.span()` steps at `rate()`, pass the
    `Reading` to `check`, and carry out the `Verdict`.

    Args:
        probe, sample: the weight probe and its first sample, or None to read no weights.
        validates_loss: whether validation readings are comparable with the training loss.
    """

    def __init__(
        self,
        team: Team,
        clock: Clock,
        start_rate: np.ndarray,
        probe: WeightProbe | None = None,
        sample: np.ndarray | None = None,
        traits: Traits = _UNKNOWN,
        bounds: tuple[float, float] = RATE_LIMITS,
        validates_loss: bool = True,
    ) -> None:
        self.team, self.clock, self.probe = team, clock, probe
        self.bounds, self.validates_loss = bounds, validates_loss
        self._ceiling = _HIGHEST_PLAIN_OPENING / traits.pile_up if traits.plain else np.inf
        runs = len(start_rate)
        speeds = [p.opening[traits.pretrained] if p.opening and probe else 0 for p in team.policies]
        self.target = np.broadcast_to(speeds, runs) / traits.pile_up**0.6
        sample = np.zeros((runs, 0)) if sample is None else sample.astype(float)
        start = np.clip(np.asarray(start_rate, float), *bounds)
        known: dict[str, Any] = {
            **dict.fromkeys(("strikes", "failures", "evenness", "best_epoch"), 0),
            **dict.fromkeys(("window_steps", "window_loss", "window_envelope"), 0),
            "base": start,
            "anchor": start,
            "calibrations_left": _CALIBRATION_CHECKS * (self.target > 0),
            "pretrained": traits.pretrained,
            "cross_entropy": traits.cross_entropy,
            "momentum": min(traits.momentum, 0.999),
            "last_factor": 1,
            "last_steps": 1,
        }
        self.memory = m = Memory(
            **{f.name: np.full(runs, known.get(f.name, np.nan), float) for f in fields(Memory)}
        )
        m.first_sample = m.checked_sample = m.last_sample = m.saved_sample = sample
        m.last_move = m.saved_move = np.zeros_like(sample)

    def rate(self) -> np.ndarray:
        """Each run's rate until the next check. The first step takes the start rate as it is."""
        return np.clip(self.memory.base * self._envelope(), *self.bounds)

    @property
    def hopeless(self) -> np.ndarray:
        """The runs whose loss stays non-finite however far the rate is cut."""
        return self.memory.failures >= _MOST_FAILURES

    def adopt_snapshot(self) -> None:
        """Note that the driver has replaced the snapshots with the current weights."""
        m = self.memory
        m.saved_sample, m.saved_move, m.saved_loss = m.checked_sample, m.last_move, m.last_loss
        m.best_val = m.last_best = m.val

    def _envelope(self) -> float:
        return self.clock.envelope() if self.clock.steps else 1.0

    @np.errstate(all="ignore")
    def check(self, reading: Reading) -> Verdict:
        m, clock = self.memory, self.clock
        envelope = self.rate() / m.base
        opening, epoch = clock.steps < _OPENING_STEPS, clock.epoch
        closes = clock.advance(reading.steps, reading.epoch_end) and reading.loss is not None
        missing = np.full_like(m.base, np.nan)
        loss = missing if reading.loss is None else np.asarray(reading.loss, float)
        val = missing if reading.validation is None else np.asarray(reading.validation, float)
        sample = m.checked_sample if reading.sample is None else reading.sample.astype(float)

        cause, factor = self._guard(reading, loss, val, sample, opening, epoch)
        undo = (cause == Cause.NOT_FINITE) | (cause == Cause.LOSS_SOARED)
        if reading.steps and m.calibrations_left.any():
            undo |= self._calibrate(loss, sample, reading.steps, envelope, cause, factor)
        save = self._record(~undo, loss, val, reading.steps, envelope, opening)

        signals = state = action = None
        if closes and not clock.finished:
            signals = self._signals(sample)
            state, action = self.team.choose(signals)
            action = np.where(cause == Cause.NONE, action, KEEP)
            cause[cause == Cause.NONE] = Cause.POLICY
            factor *= FACTORS[action]
            undo |= UNDOES[action] & ~save  # A new best on validation is never thrown away.
            m.last_factor = factor
        window_loss = m.window_loss / m.window_steps
        if closes:
            # Without validation the best window is the snapshot, but the initial weights stay
            # until the warm-up is over: a start that was too hot shows late.
            unvalidated = np.isnan(m.best_val) & ~undo & (clock.steps > clock.warm_up)
            save |= unvalidated & ~(window_loss > m.saved_loss)
        if clock.finished:
            soared = relative_change(window_loss, m.saved_loss, self._zero()) > 1
            late = ~undo & np.where(np.isnan(val), soared, val > m.best_val)
            cause[late] = Cause.BEST_WAS_EARLIER
            undo |= late

        before = m.base
        self._apply(factor, cause, save, undo, closes, sample, window_loss)
        return Verdict(save, undo, cause, m.base / before, signals, state, action)

    def _guard(
        self,
        reading: Reading,
        loss: np.ndarray,
        val: np.ndarray,
        sample: np.ndarray,
        opening: bool,
        epoch: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the diverged runs. Returns each run's cause and the factor on its base rate."""
        m = self.memory
        broken = ~np.isfinite(sample).all(axis=1)
        if reading.loss is not None:
            broken |= ~np.isfinite(loss)
        if reading.validation is not None:  # One that was never finite points to its data.
            broken |= ~np.isfinite(val) & np.isfinite(m.best_val)
        m.failures = m.failures + broken
        m.failed_epoch = np.where(broken, epoch, m.failed_epoch)
        if reading.epoch_end:
            m.failures = np.where(m.failed_epoch == epoch, m.failures, 0)

        margin = np.maximum(np.abs(m.highest), m.highest - m.lowest) * (10 if opening else 1)
        soared = ~broken & (loss > m.highest + margin)
        # A loss that stays up through every cut has another cause, such as a changing objective.
        shifted = soared & (m.strikes >= _MOST_STRIKES) & (m.failures == 0)
        soared &= ~shifted
        m.highest = np.where(shifted, loss, m.highest)
        m.saved_loss = np.where(shifted, np.nan, m.saved_loss)
        m.strikes = np.where(broken | soared, m.strikes + 1, 0)
        factor = _CUTS[np.minimum(m.strikes, len(_CUTS) - 1).astype(int)]
        factor[shifted] = 0.3 / _CUTS.prod()
        cause = (
            broken * Cause.NOT_FINITE + soared * Cause.LOSS_SOARED + shifted * Cause.LOSS_SHIFTED
        )
        return cause, factor

    def _calibrate(
        self,
        loss: np.ndarray,
        sample: np.ndarray,
        steps: int,
        envelope: np.ndarray,
        cause: np.ndarray,
        factor: np.ndarray,
    ) -> np.ndarray:
        """Scale the base so that weights move at the opening's speed, writing `cause` and `factor`.

        One measurement is enough unless it is far off. Returns the runs to undo: those that moved
        too far, and those that may have done so outside the sample.
        """
        assert self.probe
        m = self.memory
        active = m.calibrations_left > 0
        move = sample - m.checked_sample
        # Over a few steps, movement grows faster than a random walk and slower than a line.
        speed = self.probe.movement(move, m.checked_sample)[1] / steps**0.75
        # A deep network's first gradients are tiny, and grow a hundredfold once it starts to learn.
        # So under SGD a small step is no licence for a rate beyond what the loss's size suggests.
        ceiling = self._ceiling / np.clip(np.nan_to_num(np.abs(loss), nan=1), 1e-30, 1)
        wanted = np.minimum(self.target * envelope / speed, ceiling / m.base)
        measured = active & (speed > 0) & np.isfinite(speed) & (cause != Cause.NOT_FINITE)
        still = active & (speed == 0) & (cause == Cause.NONE)  # Lost in rounding, or skipped.
        factor[measured] = np.clip(wanted, 1e-9 if steps == 1 else 1e-3, 1e3)[measured]
        factor[still] = np.where(m.calibrations_left > 1, 30, m.anchor / m.base)[still]
        factor[active & (cause == Cause.NOT_FINITE)] = 1e-3
        cause[(measured | still) & (cause == Cause.NONE)] = Cause.CALIBRATION
        m.evenness = np.where(measured, self.probe.evenness(move), m.evenness)
        m.anchor = np.where(measured, m.base * factor, m.anchor)
        settled = measured & (wanted < 1e3) & (wanted > (1e-3 if steps == 1 else 0.1))
        m.calibrations_left = np.where(active & ~settled, m.calibrations_left - 1, 0)
        return (measured & (wanted < envelope)) | still

    def _record(
        self,
        kept: np.ndarray,
        loss: np.ndarray,
        val: np.ndarray,
        steps: int,
        envelope: np.ndarray,
        opening: bool,
    ) -> np.ndarray:
        """Add the kept runs' readings to their windows. Returns those at a new validation best."""
        m = self.memory
        # The loss of a run's first step is that of the initial weights, even if the step is undone.
        seen = np.where(np.isfinite(loss) & (kept | (self.clock.steps == 1)), loss, np.nan)
        m.highest = np.where(opening | np.isnan(m.highest), np.fmax(m.highest, seen), m.highest)
        m.lowest = np.fmin(m.lowest, seen)
        m.last_loss = np.where(np.isnan(m.last_loss), seen, m.last_loss)
        counted = steps * np.isfinite(seen)
        m.window_steps = m.window_steps + counted
        m.window_loss = m.window_loss + np.where(counted, steps * seen, 0)
        m.window_envelope = m.window_envelope + counted * envelope
        validated = kept & np.isfinite(val)
        best = validated & ~(val > m.best_val)
        m.val = np.where(validated, val, m.val)
        m.best_val = np.where(best, val, m.best_val)
        m.best_epoch = np.where(best, self.clock.epoch, m.best_epoch)
        return best

    def _zero(self) -> np.ndarray:
        return loss_zero(self.memory.lowest, self.memory.highest)

    def _signals(self, sample: np.ndarray) -> np.ndarray:
        m, clock = self.memory, self.clock
        loss, zero = m.window_loss / m.window_steps, self._zero()
        validated = np.isfinite(m.best_val)
        if self.validates_loss:
            val_zero = loss_zero(np.fmin(m.lowest, m.best_val), m.highest)
        else:
            val_zero = np.minimum(2 * m.best_val, 0)
        values: dict[str, Any] = {
            "progress": clock.position / clock.planned,
            "steps": clock.steps,
            "epochs": clock.steps / clock.length,
            "planned_steps": clock.planned,
            "epoch_steps": clock.length,
            "loss_change": relative_change(loss, m.last_loss, zero),
            "loss_left": 1 + relative_change(loss, m.highest, zero),
            "validated": validated,
            "val_change": relative_change(m.val, m.last_val, val_zero),
            "val_excess": relative_change(m.val, m.last_best, val_zero),
            "val_gap": relative_change(m.val, loss, val_zero) * self.validates_loss,
            "stale_epochs": validated * (clock.epoch - m.best_epoch),
            "gain": m.base / m.anchor,
            "last_factor": m.last_factor,
        }
        if self.probe:
            move = sample - m.last_sample
            moved, reach = self.probe.movement(move, m.last_sample)
            # Momentum alone shortens brief moves and lines them up. Both signals are net of that.
            steps = np.array([m.window_steps, m.last_steps, m.window_steps + m.last_steps])
            this, last, both = random_walk(steps, m.momentum)
            chance = np.minimum((both - this - last) / (2 * np.sqrt(this * last)), 0.98)
            cosine = np.arctanh(np.clip(self.probe.cosine(move, m.last_move), -0.999, 0.999))
            values |= {
                "moved": moved,
                "speed": reach / np.sqrt(this) * m.window_steps / m.window_envelope,
                "cosine": np.tanh(cosine - np.arctanh(chance)) * m.last_move.any(axis=1),
                "outward": self.probe.cosine(move, m.last_sample - m.first_sample),
                "distance": self.probe.movement(sample - m.first_sample, m.first_sample)[0],
                "evenness": m.evenness,
                "momentum": m.momentum,
                "cross_entropy": m.cross_entropy,
                "pretrained": m.pretrained,
            }
        signals = np.zeros((len(m.base), len(SIGNALS)))
        for column, name in enumerate(SIGNALS):
            signals[:, column] = values.get(name, 0)
        return np.clip(np.where(np.isnan(signals), 0, signals), -1e12, 1e12)

    def _apply(
        self,
        factor: np.ndarray,
        cause: np.ndarray,
        save: np.ndarray,
        undo: np.ndarray,
        closes: bool,
        sample: np.ndarray,
        window_loss: np.ndarray,
    ) -> None:
        """Move the base, and bring the memory in line with what the driver is about to do."""
        m = self.memory
        # The policy cannot run the base off to where the way back would take the whole run.
        low = np.minimum(m.anchor * _GAIN_LIMITS[0], m.base)
        blind = (m.pretrained > 0) & (self.target > 0) & np.isnan(m.best_val)
        high = np.maximum(m.anchor * np.where(blind, _HIGHEST_BLIND_GAIN, _GAIN_LIMITS[1]), m.base)
        base = m.base * factor
        m.base = np.clip(
            np.where(cause == Cause.POLICY, np.clip(base, low, high), base), *self.bounds
        )

        m.saved_loss = np.where(save, window_loss, m.saved_loss)
        move = sample - m.last_sample
        m.saved_move = np.where(save[:, None], move, m.saved_move)
        m.saved_sample = np.where(save[:, None], sample, m.saved_sample)
        m.checked_sample = np.where(undo[:, None], m.saved_sample, sample)
        m.val = np.where(undo, m.best_val, m.val)
        restart = undo | closes | (cause == Cause.CALIBRATION)
        if not restart.any():
            return
        move = np.where(undo[:, None], m.saved_move, move)
        m.last_move = np.where(restart[:, None], move, m.last_move)
        m.last_steps = np.where(restart, np.maximum(m.window_steps, 1), m.last_steps)
        m.last_sample = np.where(restart[:, None], m.checked_sample, m.last_sample)
        at_snapshot = np.where(np.isnan(m.saved_loss), m.highest, m.saved_loss)
        m.last_loss = np.where(undo, at_snapshot, np.where(restart, window_loss, m.last_loss))
        m.last_val = np.where(restart, m.val, m.last_val)
        m.last_best = np.where(restart, m.best_val, m.last_best)
        m.window_steps, m.window_loss, m.window_envelope = (
            np.where(restart, 0, total)
            for total in (m.window_steps, m.window_loss, m.window_envelope)
        )
