"""The guard that chooses the snapshot, and says when it is the better model."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.losses import relative_change
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.view import View


class BestWeights(Guard, name="best_weights"):
    """The snapshot follows the run, and stays behind only while the model overfits.

    It is then *ahead* if it is better by more than the validation's noise. Only a snapshot that is
    ahead may be gone back to by the policy, or at the end of the run. With `restore` True the user
    vouches for the monitored value: the snapshot is its best epoch, and is ahead of any worse one.
    """

    reasons = {"best_was_earlier": "the model was plainly better at an earlier epoch"}

    first_save = setting(32, 0, 1000, "The steps before which a new model has hardly trained")
    drift = setting(0.05, 0, 10, "Without validation, the rise for each window that is still saved")
    least_lead = setting(0.02, 0, 10, "The least lead in validation that counts as plain")
    noise = setting(
        1.5, 0, 100, "The lead must also exceed this over the root of the validation rows"
    )
    fewest_rows = setting(32, 0, 1e4, "The validation rows below which no lead counts")
    explained = setting(
        0.5,
        0,
        10,
        "If training loss rose by this share of validation's rise, it is not overfitting",
    )
    stale = setting(
        0.05, 0, 1, "The stale share of BatchNormalization's statistics that voids a score"
    )

    # Of the snapshot:
    val = state()  # NaN if it has no score.
    worth = state()
    learned = state(0)  # Whether it did better on the validation rows than untrained weights.
    settled = state(0)  # Whether it had trained enough for its score to be worth keeping.
    step = state(0)
    lowest_training = state()  # Of the epochs since.
    windows = state(0)
    ahead = state(0)
    earlier_fit = state(0)  # Whether another fit scored it, perhaps on other data.

    def check(self, view: View) -> Intervention:
        free = ~view.undo & ~view.doubted
        # Once the data or the objective has changed, what the snapshot scored no longer counts.
        kept = np.isfinite(self.val) if view.restore is True else self.ahead > 0
        moved_on = free & np.isfinite(view.new_level) & ~kept
        self.val = np.where(moved_on, np.nan, self.val)
        save = moved_on | free & self._sound_window(view)
        forget_best = np.zeros_like(save)
        if view.reading.validation is not None:
            validated = free & np.isfinite(view.val)
            replaced, forget_best = self._judge(view, validated)
            save = np.where(validated, replaced, save)
        self.windows = np.where(save, 0, self.windows + view.closes)

        ahead = (self.ahead > 0) & ~view.undo
        if view.restore is True:  # It is ahead of weights that have no score, too.
            ahead = np.isfinite(self.val) & (self.earlier_fit == 0) & ~save & ~view.undo
        ends = view.clock.finished | view.patience.spent
        # In mid-run, validation may be worse only because the statistics lag behind the weights.
        caught_up = view.profile.batch_norm ** (view.clock.steps - self.step) < self.stale
        return Intervention(
            ends & ahead,
            "best_was_earlier",
            undo=True,
            overrules=True,
            save=save,
            allows_undo=ahead & (caught_up | (view.restore is True)),
            forget_best=forget_best,
        )

    def follow(self, undo: np.ndarray) -> None:
        self.ahead = np.where(undo, 0, self.ahead)

    def start_over(self, where: np.ndarray) -> None:
        self._forget(where)

    def _sound_window(self, view: View) -> np.ndarray:
        """Where no validation has chosen the snapshot, it is the last window that went well. The
        initial weights stay for a while, as a start that was too hot shows late."""
        losses = view.losses
        steps = view.clock.steps - view.began
        due = np.isnan(self.val) & (steps > np.minimum(view.warm_up, self.first_save))
        rise = relative_change(losses.window_loss, losses.saved_loss, losses.zero)
        return due & view.closes & (rise <= self.drift * self.windows)

    def _judge(self, view: View, validated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the runs whose snapshots are replaced, and those whose worse validation is no
        sign of overfitting."""
        losses, validation = view.losses, view.reading.validation
        assert validation
        training, val_loss = losses.epoch_loss, validation.loss
        # No model is better on new rows than on its own, whatever a lucky validation says.
        worth = np.fmax(val_loss, training)
        self.lowest_training = np.fmin(self.lowest_training, np.where(validated, training, np.nan))
        telling = (
            ~(worth <= self.worth) & (self.learned > 0) & (validation.rows >= self.fewest_rows)
        )
        telling &= validation.comparable and not validation.other_metric_gained
        behind = (view.val > self.val) & telling & (self.settled > 0)
        explained = training - self.lowest_training > self.explained * (worth - self.worth)
        margin = np.maximum(self.least_lead, self.noise / np.sqrt(max(validation.rows, 1)))
        lead = np.minimum(
            relative_change(view.val, self.val, view.val_zero),
            relative_change(worth, self.worth, losses.zero),
        )
        if view.restore is True:
            behind = view.val > self.val
            telling, explained = np.ones_like(behind), np.zeros_like(behind)
        stays = behind & (self.earlier_fit == 0) & (view.restore is not False)
        self.ahead = np.where(validated, stays & ~explained & (lead > margin), self.ahead)
        replaced = validated & ~stays

        def note(new: np.ndarray | float, old: np.ndarray) -> np.ndarray:
            return np.where(replaced, new, old)

        self.val, self.worth = note(view.val, self.val), note(worth, self.worth)
        learned, settled = self._standing(view, val_loss)
        self.learned, self.settled = note(learned, self.learned), note(settled, self.settled)
        self.step = note(view.clock.steps, self.step)
        self.lowest_training = note(training, self.lowest_training)
        self.earlier_fit = note(0, self.earlier_fit)
        return replaced, validated & (~telling | explained)

    def _standing(self, view: View, val_loss: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`learned` and `settled`, of the present weights."""
        clock, losses, profile = view.clock, view.losses, view.profile
        came_trained = profile.pretrained and not profile.new_head
        learned = val_loss < (losses.highest + losses.first_epoch_loss) / 2
        steps = clock.steps - view.began
        trained = steps >= np.minimum(self.first_save, clock.planned / 4)
        fresh_statistics = profile.batch_norm**steps < self.stale
        return learned | came_trained, trained & fresh_statistics | came_trained

    def begin_fit(self, renewed: np.ndarray) -> None:
        self.earlier_fit, self.ahead = np.ones_like(self.ahead), np.zeros_like(self.ahead)
