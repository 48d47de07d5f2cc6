"""The opening: measuring the first step, and setting the base rate by it."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.clock import Clock
from keras_qlr.observation.envelope import MEAN_ENVELOPE
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.profile import OptimizerScale, Profile
from keras_qlr.observation.view import NONE, View

_MOST_CHECKS = 8
_FEWEST_STEPS = 16  # A shorter run cannot spare one, so it measures a step at the user's rate.
_SEARCH_FACTOR = 30  # On a rate so low that the step was lost in rounding.
_FAR_TOO_HIGH = 0.5  # A new measure counts if it leaves less than this of the base.
_USUAL_DEPTH, _USUAL_STEPS = 3, 600
_SHORT_RUN = 200  # Under this many steps, the way that the weights can go is what limits a run.
_LONGEST_RUN = 4000  # Of those that the settings are tuned on. Longer runs count as this long.


class Opening(Guard, name="opening"):
    """Scales the base so that the weights move at the opening speed.

    The step that it measures is too small to need undoing, whatever the user's rate. One is enough
    unless it is far off. Steps that went too far after all are undone, and so are those that showed
    no movement, as they may have gone too far outside the sample.

    Fine-tuning recipes are mostly sound, so a pretrained model's base is drawn toward the user's
    rate. A model that may be pretrained keeps that rate, if it lies between the two speeds.
    """

    reasons = {"calibration": "the rate is set by how far one step moved the weights"}

    fresh = setting(
        0.6, 0, 1e30, "The opening speed of a new model; 0 starts from the user's rate", 0.5
    )
    pretrained = setting(0.05, 0, 1e30, "The same for a pretrained model")
    new_head = setting(3, 0.01, 100, "The factor on that if its last layer is new")
    batch_norm = setting(2, 0.01, 100, "The factor for a new model with BatchNormalization", 0.5)
    pretrained_batch_norm = setting(10, 0.01, 100, "The same for a trained one that does badly")
    unable_loss = setting(1, 0, 1e30, "The first cross-entropy above which a model does badly")
    depth_power = setting(
        0.55, 0, 2, "A new model's speed falls as (kernels / 3) to this power", 0.5
    )
    length_power = setting(0.1, 0, 2, "It also falls as (the run's steps / 600) to this power", 0.6)
    short_power = setting(0.3, 0, 1, "Under 200 steps, it rises as (200 / steps) to this power")
    trust = setting(1, 0, 1, "How far a pretrained model's base moves to a user's rate near it")
    highest = setting(0.3, 0.01, 100, "The highest opening rate, in the optimizer's unit", 0.5)
    step_power = setting(0.75, 0.5, 1, "A move over n steps is taken to be n to this power of one")
    harder = setting(3, 1, 1e30, "The loss, over the measured step's, that calls for a new measure")
    watched_steps = setting(32, 0, 1e4, "The steps in which a trained model may be measured again")

    speed = state(0)
    slowest = state(0)  # The speed from which, up to `speed`, the user's rate stands.
    users_base = state()  # The base under which the run's mean rate would be the user's.
    anchor = state()
    first_speed = state()  # That of the first step, had it been taken at the anchor.
    measured_loss = state()  # That of the steps from which the anchor was set.
    evenness = state(0)
    checks_left = state(0)

    def begin(
        self, rate: np.ndarray, profile: Profile, scale: OptimizerScale, clock: Clock
    ) -> np.ndarray:
        """From the user's rate and the run's planned length, the rate of the first step."""
        steps = clock.planned
        self.anchor, self.users_base = rate, rate / MEAN_ENVELOPE
        pretrained = self.pretrained * (self.new_head if profile.new_head else 1)
        fresh = self.fresh * (self.batch_norm if profile.batch_norm else 1)
        fresh = fresh / (max(profile.depth, 2) / _USUAL_DEPTH) ** self.depth_power
        length = np.clip(steps, _SHORT_RUN, _LONGEST_RUN)
        fresh = fresh / (length / _USUAL_STEPS) ** self.length_power
        pace = scale.pace * self._haste(scale, clock)
        self.speed = pace * (pretrained if profile.pretrained else fresh)
        self.slowest = pace * pretrained if profile.unsure else self.speed
        self.checks_left = _MOST_CHECKS * (self.speed > 0)
        measurable = steps >= _FEWEST_STEPS and not profile.half_precision
        return np.where((self.speed > 0) & measurable, scale.small_rate, rate)

    def _haste(self, scale: OptimizerScale, clock: Clock) -> np.ndarray | float:
        """The factor on the speed of a short run.

        Steps that follow the gradient blow up at the same rate however short the run is.
        """
        may_go_on = clock.epochs == 1 or not clock.epoch_steps
        if may_go_on or scale.has_unit:
            return 1.0
        return max(_SHORT_RUN / max(clock.planned, _FEWEST_STEPS), 1) ** self.short_power

    def misjudge(self, factor: float) -> None:
        """Aim for a speed that is off by `factor`, for practice."""
        self.speed, self.slowest = self.speed * factor, self.slowest * factor

    def _factor(self, view: View, speed: np.ndarray) -> np.ndarray:
        """The factor on a base that moves the weights at `speed`."""
        aimed, users = self.speed / speed, self.users_base / view.base
        if view.profile.pretrained:  # The pull fades for a rate that is over a decade away.
            aimed = aimed * self._for_statistics(view)
            decades = np.log10(users / aimed)
            return aimed * 10 ** (self.trust * decades * np.exp(-(decades**2)))
        if view.profile.unsure:
            return np.clip(users, self.slowest * self._for_statistics(view) / speed, aimed)
        return aimed

    def _for_statistics(self, view: View) -> np.ndarray:
        """The factor on a trained model's speed. BatchNormalization's new statistics can call for
        a long way, but a model that does well on its first batch has more to lose."""
        profile = view.profile
        does_badly = profile.new_head | profile.cross_entropy & (view.loss > self.unable_loss)
        return np.where(does_badly & (profile.batch_norm > 0), self.pretrained_batch_norm, 1)

    def _misled(self, view: View) -> np.ndarray | bool:
        """A trained model may have all but solved the batch that was measured. Its gradient was
        then far smaller than those to come, and the base is far too high for them."""
        if not (view.profile.pretrained or view.profile.unsure):
            return False
        early = view.clock.steps - view.reading.steps < self.watched_steps
        harder = (self.measured_loss >= 0) & (view.loss > self.harder * self.measured_loss)
        return early & harder & (view.cause == NONE)

    def check(self, view: View) -> Intervention | None:
        steps, active = view.reading.steps, self.checks_left > 0
        again = ~active & self._misled(view)
        if not steps or not (active | again).any():
            return None
        move = view.sample - view.samples.checked
        speed = view.weights.reach(move, view.samples.checked) / steps**self.step_power
        # A deep network's first gradients are tiny, and grow a hundredfold once it starts to learn.
        # So under SGD a small step is no licence for a rate beyond what the loss's size suggests.
        highest = self.highest * view.optimizer.unit(view.loss)
        wanted = np.minimum(self._factor(view, speed / view.envelope), highest / view.base)
        broken = active & (view.cause == "not_finite")
        measured = active | again & (wanted < _FAR_TOO_HIGH)
        measured &= (speed > 0) & np.isfinite(speed) & ~broken
        still = active & (speed == 0) & (view.cause == NONE)
        # On the last try, weights that never moved go back to the rate that they started with.
        searching = np.where(self.checks_left > 1, _SEARCH_FACTOR, self.anchor / view.base)
        # A step that is further below the wanted one was mostly rounding.
        most = np.maximum(1e3, 1e5 * view.envelope * (not view.profile.half_precision))
        factor = np.clip(wanted, 1e-9 if steps == 1 else 1e-3, most)
        factor = np.where(measured, factor, np.where(still, searching, 1e-3))
        self.evenness = np.where(measured, view.weights.evenness(move), self.evenness)
        self.measured_loss = np.where(measured, view.loss, self.measured_loss)
        self.anchor = np.where(measured, view.base * factor, self.anchor)
        self.first_speed = np.where(measured, speed / view.envelope * factor, self.first_speed)
        settled = measured & (wanted < most) & (wanted > (1e-3 if steps == 1 else 0.1))
        self.checks_left = np.where(active & ~settled, self.checks_left - 1, 0)
        return Intervention(
            where=measured | still | broken,
            cause="calibration",
            factor=factor,
            undo=(measured & (again | (wanted < view.envelope))) | still,
            overrules=True,
            new_window=True,
        )
