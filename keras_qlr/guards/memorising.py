"""The guard against learning the rows by heart where no validation would show it."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.envelope import MEAN_ENVELOPE
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.losses import loss_trend, val_change, val_trend
from keras_qlr.observation.signals.model import capacity, labels
from keras_qlr.observation.view import View


class Memorising(Guard, name="memorising"):
    """A high rate fits the training rows sooner and harder, and a cross-entropy punishes that.

    The first epoch's loss is measured on rows that the model has not seen. A fall from it may be
    mere memory, and the more inputs there are for each label, the smaller the fall that is suspect.
    With few labels, so is all that follows once the fall has slowed. How far the run may then
    go depends on how far it has come, so a task that was slow to learn keeps more of its heat.

    Other losses suffer less, and gain more from a close fit. They are only suspect where they level
    off high, as noisy labels make them, and the run then goes as far as the user's rate would.
    """

    reasons = {"memorising": "the model may be learning its rows by heart, unseen by validation"}

    left = setting(
        1, 0, 100, "At a capacity of 1, the share of the first epoch's loss that is suspect"
    )
    capacity_power = setting(0.6, 0, 2, "That share goes as the capacity to this power")
    most_left = setting(0.85, 0, 1, "The most that it can be; 0 switches the guard off")
    further = setting(
        0.03, 0, 1000, "At a capacity of 1, the way that is then left, over the way so far"
    )
    further_power = setting(0.7, 0, 2, "That falls as the capacity to this power")
    few_labels = setting(1000, 0, 1e6, "The labels under which a slow fall is suspect too")
    slow = setting(0.05, 0, 1, "The fall of the loss against its trend that is slow")
    plateau = setting(0.95, 0, 100, "The share of the second epoch's loss that is still a plateau")
    steep = setting(0.25, 0, 1, "The fall of validation against its trend that clears a run")
    no_raise = setting(0.3, 0, 1e6, "Without validation, the capacity that bars raises")
    fewest_labels = setting(32, 0, 1e6, "Fewer labels are a truth table, meant to be memorised")
    fewest_rows = setting(32, 0, 1e6, "The validation rows that can clear a run of suspicion")
    usual = setting(0.6, 0, 100, "The least mean rate that is left, over Keras's default")
    enough_rows = setting(200, 0, 1e6, "The validation rows that make all this needless")
    least_capacity = setting(0.008, 0, 1e6, "The capacity from which other losses are watched too")
    level = setting(0.15, 0, 1, "The fall against its trend under which such a loss is level")
    noisy = setting(0.35, 0, 1, "The share of the first epoch's loss above which a level is noise")
    unlearned = setting(0.7, 0, 1, "The share above which it is a plateau instead")

    way = state(0)  # The sum of the rates so far.
    height = state(np.inf)
    validation_rows = state()

    def check(self, view: View) -> Intervention | None:
        clock, reading = view.clock, view.reading
        self.way = self.way + view.base * view.envelope * reading.steps * ~view.undo
        if reading.validation:
            self.validation_rows = np.full_like(self.way, reading.validation.rows)
        if not view.closes or clock.finished:
            return None
        rows = np.nan_to_num(self.validation_rows, nan=np.inf if view.validates else 0)
        unseen = (rows < self.enough_rows) & (self.most_left > 0)
        unseen &= labels.compute(view) >= self.fewest_labels
        if not view.profile.cross_entropy:
            unseen &= (not view.validates) & (capacity.compute(view) >= self.least_capacity)
        begins = unseen & np.isinf(self.height) & ~view.undo
        if begins.any() and clock.epoch > 1:
            self.height = np.where(begins & self._suspect(view), self._allowed(view), self.height)
        factor = np.minimum(self.height / view.base, 1)
        exposed = unseen & (not view.validates) & (capacity.compute(view) > self.no_raise)
        exposed &= view.profile.cross_entropy
        ceiling = np.minimum(self.height, np.where(exposed, view.base, np.inf))
        return Intervention(factor < 0.99, "memorising", factor, ceiling=ceiling)

    def _suspect(self, view: View) -> np.ndarray:
        if not view.profile.cross_entropy:
            left = view.losses.window_loss / view.losses.first_epoch_loss
            level = loss_trend.compute(view) > -self.level
            return level & (self.noisy < left) & (left < self.unlearned)
        share = self.left * capacity.compute(view) ** self.capacity_power
        slowed = (labels.compute(view) < self.few_labels) & (loss_trend.compute(view) > -self.slow)
        # A model that began worse than guessing has learned nothing by falling to a plateau there.
        slowed &= ~(view.losses.window_loss > self.plateau * view.losses.second_epoch_loss)
        share = np.where(slowed, self.most_left, np.minimum(share, self.most_left))
        # Even a few dozen validation rows can show real progress, or that they are of another kind.
        vouched = (val_change.compute(view) < -self.slow) | (view.losses.val > view.losses.highest)
        vouched |= val_trend.compute(view) < -self.steep  # One noisy reading does not end that.
        vouched &= self.validation_rows >= self.fewest_rows
        return (view.losses.window_loss < share * view.losses.first_epoch_loss) & ~vouched

    def _allowed(self, view: View) -> np.ndarray:
        """The base under which the rest of a linear decay goes as far as the run may."""
        clock, usual_rate = view.clock, np.full_like(self.way, view.optimizer.default_rate)
        if not view.profile.cross_entropy:
            usual_rate = np.maximum(usual_rate, view.opening.users_base * MEAN_ENVELOPE)
        way_left = self.way * self.further / capacity.compute(view) ** self.further_power
        way_left = np.maximum(way_left, usual_rate * clock.planned - self.way)
        base = way_left * 2 * clock.planned / (clock.planned - clock.position) ** 2
        return np.maximum(base, self.usual * usual_rate / MEAN_ENVELOPE)

    def start_over(self, where: np.ndarray) -> None:
        self._forget(where, "way", "height")
