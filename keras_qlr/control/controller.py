"""The one controller: readings in, rates and snapshot orders out, over an array of runs."""

import numpy as np

from keras_qlr.control.actions import FACTORS, KEEP, UNDOES
from keras_qlr.control.checks import Cause, Reading, Verdict
from keras_qlr.control.clock import Clock, Patience
from keras_qlr.control.memory import Memory
from keras_qlr.control.observation import observe
from keras_qlr.control.policies import Team
from keras_qlr.control.signals import loss_zero, relative_change
from keras_qlr.control.weights import Traits, WeightProbe

__all__ = ["RATE_LIMITS", "Controller"]

RATE_LIMITS = (1e-20, 1e15)
_GAIN_LIMITS = (1e-4, 1e4)
_CUTS = np.array([1, 0.3, 0.1, 0.01])  # By the number of diverged checks in a row.
_OPENING_STEPS = 4  # Their losses set the level that counts as divergence.
_FIRST_SAVE_STEPS = 32
_STEADY_STEPS = 8  # The mean loss of fewer is too noisy to call a setback.
_LURCH = 8  # Times the size of the weights, between two checks.
_HIGHEST_PLAIN_OPENING = 0.3
_HIGHEST_PLAIN_RATE = 3.0
_HIGHEST_BLIND_GAIN = 3  # For a pretrained model with no validation to show what it is losing.
_MOST_STRIKES = 3
_MOST_FAILURES = 5
_UNKNOWN = Traits()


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
        self.team, self.clock, self.probe, self.traits = team, clock, probe, traits
        self.bounds, self.validates_loss = bounds, validates_loss
        speeds = [p.opening[traits.pretrained] if p.opening and probe else 0 for p in team.policies]
        target = np.broadcast_to(speeds, len(start_rate)) * traits.opening_factor
        self.memory = Memory.fresh(np.clip(np.asarray(start_rate, float), *bounds), target, sample)

    def rate(self) -> np.ndarray:
        """Each run's rate until the next check. The first step takes the start rate as it is."""
        envelope = self.clock.envelope() * self.memory.cooling if self.clock.steps else 1.0
        return np.clip(self.memory.base * envelope, *self.bounds)

    @property
    def hopeless(self) -> np.ndarray:
        """The runs whose loss stays non-finite however far the rate is cut."""
        return self.memory.failures >= _MOST_FAILURES

    @property
    def out_of_patience(self) -> np.ndarray:
        """The runs that early stopping ends after the latest validation."""
        return self.memory.waited == (self.clock.patience.epochs if self.clock.patience else -1)

    def carry_on(self) -> None:
        """Begin another `fit`: the current weights are the snapshots, and patience starts anew."""
        m = self.memory
        m.waited, m.to_beat, m.cooling = (np.full_like(m.base, x) for x in (0, np.nan, 1))
        m.saved_sample, m.saved_move, m.saved_loss = m.checked_sample, m.last_move, m.last_loss
        m.best_val = m.last_best = m.val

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
        if self.probe:
            undo |= self._watch_lurches(sample, cause, factor)
        undo |= self._watch_raises(loss, val, reading.steps, closes, cause, factor)
        save = self._record(~undo, loss, val, reading.steps, envelope, opening)
        patience, validated = clock.patience, reading.validation is not None
        if patience and (validated if patience.validated else reading.epoch_end):
            self._wait(np.where(undo, np.nan, val if patience.validated else loss), patience)
            stopped = self.out_of_patience & ~undo & (val > m.best_val)
            cause[stopped] = Cause.BEST_WAS_EARLIER
            undo |= stopped
        window_loss = m.window_loss / m.window_steps
        # Without validation the best window is the snapshot, but the initial weights stay for a
        # while: a start that was too hot shows late.
        if closes and clock.steps > min(clock.warm_up, _FIRST_SAVE_STEPS):
            save |= np.isnan(m.best_val) & ~undo & ~(window_loss > m.saved_loss)

        signals = state = action = None
        if closes and not clock.finished:
            signals = observe(m, clock, self.traits, self.probe, sample, self.validates_loss)
            state, action = self.team.choose(signals)
            action = np.where(cause == Cause.NONE, action, KEEP)
            cause[cause == Cause.NONE] = Cause.POLICY
            factor *= FACTORS[action]
            undo |= UNDOES[action] & ~save  # A new best is never thrown away.
            m.last_factor = factor
        if clock.finished:
            soared = relative_change(window_loss, m.saved_loss, m.zero) > 1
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
        ceiling = _HIGHEST_PLAIN_OPENING * self.traits.plain_unit(loss)
        wanted = np.minimum(m.target * envelope / speed, ceiling / m.base)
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

    def _watch_lurches(
        self, sample: np.ndarray, cause: np.ndarray, factor: np.ndarray
    ) -> np.ndarray:
        """Take back steps that threw the weights far beyond their own size, writing `cause` and
        `factor`. That kills units, and the loss may not show it. Returns the runs to undo."""
        assert self.probe
        m = self.memory
        moved = self.probe.movement(sample - m.checked_sample, m.checked_sample)[0]
        # Only with an opening is a run sure to have a probe in `fit`, as it has in the engine.
        lurched = (cause == Cause.NONE) & (m.target > 0) & (moved > _LURCH)
        m.ceiling = np.where(lurched, np.minimum(m.ceiling, 0.5 * m.base), m.ceiling)
        cause[lurched], factor[lurched] = Cause.LURCHED, 0.1
        return lurched

    def _watch_raises(
        self,
        loss: np.ndarray,
        val: np.ndarray,
        steps: int,
        closes: bool,
        cause: np.ndarray,
        factor: np.ndarray,
    ) -> np.ndarray:
        """Keep the policy from the rates at which the loss has jumped, and take back a raise that
        doubled it, writing `cause` and `factor`. Returns the runs to undo."""
        m = self.memory
        zero = loss_zero(m.lowest, np.fmax(m.highest, loss))
        zero -= 0.005 * (m.highest - zero)  # A solved task's loss jumps about harmlessly.
        rise = relative_change(loss, m.level, zero) * (steps >= _STEADY_STEPS)
        hot = (rise > 0.5) | (cause == Cause.NOT_FINITE) & (m.calibrations_left == 0)
        m.ceiling = np.where(hot, np.minimum(m.ceiling, 0.7 * m.base), m.ceiling * 1.15**closes)
        raised = (rise > 1) & (m.base > 1.05 * m.anchor)
        if self.clock.open_ended:  # Any epoch may be the last, with no decay to mend the harm.
            raised |= (m.last_factor > 1) & (val > m.best_val + 0.1 * np.abs(m.best_val))
            m.last_factor = np.where(raised, 1, m.last_factor)
        raised &= cause == Cause.NONE
        cause[raised] = Cause.RAISED_TOO_FAR
        factor[raised] = np.minimum(np.sqrt(m.anchor / m.base), 0.5).clip(0.3)[raised]
        return raised

    def _wait(self, value: np.ndarray, patience: Patience) -> None:
        """Count epochs as early stopping does, and cool the rate as its patience runs out.

        Such a run would otherwise end at full heat, long before the envelope comes down.
        """
        m, epochs = self.memory, patience.epochs
        gained = np.isfinite(value) & ~(value >= m.to_beat)
        m.to_beat = np.where(gained, value - patience.min_delta, m.to_beat)
        m.waited = np.where(gained, 0, m.waited + 1)
        cools = (m.waited > 0.3 * epochs) & (m.waited <= epochs)
        m.cooling = np.where(gained, m.cooling**0.6, m.cooling * 0.05 ** (cools / epochs))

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
        blind = self.traits.pretrained & (m.target > 0) & np.isnan(m.best_val)
        high = m.anchor * np.where(blind, _HIGHEST_BLIND_GAIN, _GAIN_LIMITS[1])
        high = np.minimum(high, _HIGHEST_PLAIN_RATE * self.traits.plain_unit(m.highest))
        high = np.maximum(np.minimum(high, m.ceiling), m.base)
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
        # The level falls with the loss at once, and rises half way.
        steady = np.where(restart & (m.window_steps >= _STEADY_STEPS), window_loss, m.level)
        level = np.fmin((m.level + steady) / 2, steady)
        m.level = np.where(undo, np.maximum(m.level, at_snapshot), level)
        # Slow means over about the last half of the run.
        share = np.minimum(2 * m.window_steps / max(self.clock.steps, 1), 1)
        m.slow_loss = np.where(restart, _toward(m.slow_loss, m.last_loss, share), m.slow_loss)
        m.slow_val = np.where(restart, _toward(m.slow_val, m.val, share), m.slow_val)
        m.last_val = np.where(restart, m.val, m.last_val)
        m.last_best = np.where(restart, m.best_val, m.last_best)
        m.window_steps, m.window_loss, m.window_envelope = (
            np.where(restart, 0, total)
            for total in (m.window_steps, m.window_loss, m.window_envelope)
        )


def _toward(old: np.ndarray, new: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(old), new, old + share * (new - old))
