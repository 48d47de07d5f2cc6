"""The guard that finds out whether a high loss is the weights' fault, and only then undoes."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.losses import STEADY_STEPS, relative_change
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.view import View

COMPARED_STEPS = 3
_CALM, _ON_SNAPSHOT, _ON_PRESENT = range(3)


class Setback(Guard, name="setback"):
    """A loss also rises when the data or the objective changes, and the training is good then.

    So a high loss only raises a doubt. The next few batches run on the snapshot's weights. If
    those lose as much, the data has changed. If not, a few more run on the present weights, and
    the run goes back if they are still plainly worse. Otherwise it was an outlier.
    """

    reasons = {
        "comparing": "the loss rose, so the weights are being compared with earlier ones",
        "loss_soared": "the loss rose, and earlier weights did plainly better on the next batches",
        "loss_shifted": "the loss rose, but earlier weights did no better",
    }

    rise = setting(1, 0.1, 100, "The rise of the loss over the snapshot's that raises a doubt")
    backed_rise = setting(
        0.5, 0.05, 100, "The same if validation is worse too, or the snapshot came trained"
    )
    val_rise = setting(0.1, 0, 100, "The rise over the best validation loss that counts as worse")
    relapse = setting(0.6, 0, 100, "The share of the progress whose loss raises a doubt too")
    least_rise = setting(0.3, 0.01, 100, "The least rise that counts as such a relapse")
    first_rise = setting(10, 0.1, 1000, "The rise that raises a doubt within the first steps")
    lead = setting(0.5, 0.05, 100, "How much more the present weights must lose, to be undone")
    cut = setting(0.3, 1e-3, 1, "The factor on the rate then, to the power of the undos in a row")

    stage = state(_CALM)
    high_loss = state()  # The one that raised the doubt, with the base rate and the zero then.
    high_base = state()
    high_zero = state()
    snapshot_loss = state()
    tolerated = state(-np.inf)  # The highest loss that proved not to be the weights' fault.
    strikes = state(0)

    @property
    def on_snapshot(self) -> np.ndarray:
        """The runs whose next span is trained on their snapshots' weights, and then dropped."""
        return self.stage == _ON_SNAPSHOT

    @property
    def comparing(self) -> np.ndarray:
        return self.stage != _CALM

    def check(self, view: View) -> Intervention | None:
        self.follow(view.undo)
        if view.reading.loss is None or not view.reading.steps:
            return Intervention(self.comparing, "comparing", doubted=self.comparing)
        usual = view.losses.at_snapshot
        zero = self.high_zero = np.where(self.comparing, self.high_zero, view.harmless_zero)
        doubted = ~self.comparing & ~view.undo & self._doubts(view, usual, zero)
        if not (doubted | self.comparing).any():
            self.strikes = self.strikes * (not view.closes)
            return None

        # A loss below this is nearer, by ratio, to the snapshot's usual loss than to the high one.
        middle = zero + np.sqrt((self.high_loss - zero) * (usual - zero))
        first, second = self.on_snapshot, self.stage == _ON_PRESENT
        self.snapshot_loss = np.where(first, view.reading.loss, self.snapshot_loss)
        shifted = first & ~(self.snapshot_loss < middle)
        lead = np.minimum(self.lead, self._relapse(view, usual, zero))
        still_high = (view.loss > middle) | (relative_change(view.loss, usual, zero) > lead)
        harmed = second & still_high & (relative_change(view.loss, self.snapshot_loss, zero) > lead)
        cleared = shifted | second & ~harmed

        calm = ~self.comparing & ~doubted & view.closes
        self.strikes = np.where(cleared | calm, 0, self.strikes + harmed)
        factor = np.minimum(self.cut**self.strikes * self.high_base / view.base, 1)
        self.tolerated = np.where(cleared, self.high_loss, self.tolerated)
        new_level = np.where(shifted, self.high_loss, np.nan)
        self.high_loss = np.where(doubted, view.loss, self.high_loss)
        self.high_base = np.where(doubted, view.base, self.high_base)
        self.stage = np.where(doubted, _ON_SNAPSHOT, np.where(first & ~shifted, _ON_PRESENT, _CALM))
        return Intervention(
            where=self.comparing | cleared | harmed,
            cause=np.where(harmed, "loss_soared", np.where(cleared, "loss_shifted", "comparing")),
            factor=np.where(harmed, factor, 1),
            undo=harmed,
            doubted=self.comparing,
            new_level=new_level,
        )

    def _doubts(self, view: View, usual: np.ndarray, zero: np.ndarray) -> np.ndarray:
        losses, loss = view.losses, view.loss
        came_trained = view.profile.pretrained & np.isnan(losses.saved_loss)
        backed = came_trained | (
            relative_change(view.val, losses.best_val, view.val_zero) > self.val_rise
        )
        rise = np.where(backed, self.backed_rise, self.rise)
        jumped = relative_change(loss, usual, zero) > np.minimum(
            rise, self._relapse(view, usual, zero)
        )
        # A few batches are noisy, so they must be far above where the run started.
        size = np.maximum(np.abs(losses.highest), losses.highest - losses.lowest)
        soared = loss > losses.highest + size * (self.first_rise if view.first_steps else self.rise)
        steady = (view.reading.steps >= STEADY_STEPS) | (losses.window_steps >= STEADY_STEPS)
        known = loss - zero < (1 + self.lead) * (self.tolerated - zero)
        opened = (view.opening.checks_left == 0) & (view.cause != "calibration")
        return (soared | jumped & steady) & ~known & opened

    def _relapse(self, view: View, usual: np.ndarray, zero: np.ndarray) -> np.ndarray:
        """The rise that gives up most of what was gained. A bounded loss may never double."""
        progress = relative_change(view.losses.highest, usual, zero)
        return np.maximum(self.relapse * progress, self.least_rise)

    def follow(self, undo: np.ndarray) -> None:
        self.stage = np.where(undo, _CALM, self.stage)
