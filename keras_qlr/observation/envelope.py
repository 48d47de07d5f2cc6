"""The schedule under which the policy works: rate = base x envelope."""

import numpy as np

from keras_qlr.observation.clock import Clock
from keras_qlr.observation.parts import Part, setting, state
from keras_qlr.observation.patience import Patience, PatienceCounter

__all__ = ["MEAN_ENVELOPE", "Envelope"]

MEAN_ENVELOPE = 0.4  # Roughly, over a run. It turns a constant rate into the base that matches it.


class Envelope(Part, name="envelope"):
    """A linear warm-up, times a decay, times a cooling that answers early stopping."""

    warm_up_share = setting(0.25, 0.01, 0.9, "The share of the run that warms up", 0.4)
    warm_up_epochs = setting(10, 1, 100, "The most epochs of warm-up")
    warm_up_steps = setting(2000, 10, 1e5, "The most steps of warm-up")
    short_epoch = setting(32, 1, 1000, "The steps that a shorter epoch counts as, in the warm-up")
    decay_power = setting(1, 0.1, 10, "The decay is the share of the run left, to this power", 0.4)
    last_share = setting(1e-3, 1e-6, 1, "The least that the decay leaves of the rate")
    endless_decay = setting(
        0.5, 0, 2, "With no known end, the rate falls as 1 / epoch to this power"
    )
    endless_epoch = setting(32, 1, 1000, "The least steps that count as an epoch for that")
    cooling_after = setting(0.3, 0, 1, "The share of the patience that is spent before cooling")
    cooling_steps = setting(16, 0, 1e4, "The steps without progress that cooling also waits for")
    cooling_depth = setting(
        0.05, 1e-3, 1, "Cooling for a whole patience would leave this of the rate"
    )
    cooling_kept = setting(0.6, 0, 1, "On progress, the cooling factor is raised to this power")

    cooling = state(1)
    began = state(0)  # The step at which the warm-up began.

    def warm_up(self, clock: Clock, patience: Patience | None) -> np.ndarray:
        """The steps over which the envelope rises. It ends before early stopping can strike."""
        if clock.open_ended:
            return self.short_epoch
        epoch = np.maximum(clock.length, self.short_epoch)
        longest = np.minimum(self.warm_up_epochs * epoch, self.warm_up_steps)
        if patience:
            longest = np.minimum(
                longest,
                np.maximum(
                    (patience.epochs + patience.start_from_epoch) * clock.length, self.short_epoch
                ),
            )
        whole_run = np.maximum(clock.planned - clock.position + clock.steps - self.began, 1)
        return np.minimum(whole_run * self.warm_up_share, longest)

    def ahead(self, clock: Clock, patience: Patience | None) -> np.ndarray:
        """The envelope in the middle of the next span."""
        middle = clock.span() / 2
        rising = np.minimum((clock.steps - self.began + middle) / self.warm_up(clock, patience), 1)
        if clock.open_ended:
            epochs = np.minimum(clock.epoch, clock.steps / self.endless_epoch)
            return rising / (1 + epochs) ** self.endless_decay * self.cooling
        left = max(1 - (clock.position + middle) / clock.planned, 0)
        falling = np.maximum(left**self.decay_power, self.last_share)
        return rising * falling * self.cooling

    def cool(self, counter: PatienceCounter, clock: Clock) -> None:
        """Lower the rate as patience runs out. The run would otherwise stop at full heat."""
        assert counter.patience
        epochs = counter.patience.epochs
        cools = (counter.waited > self.cooling_after * epochs) & (counter.waited <= epochs)
        cools &= counter.waited * clock.length >= self.cooling_steps
        colder = self.cooling * self.cooling_depth ** (cools / epochs)
        self.cooling = np.where(counter.gained, self.cooling**self.cooling_kept, colder)

    def warm_up_again(self, where: np.ndarray, clock: Clock) -> None:
        self.began = np.where(where, clock.steps, self.began)

    def begin_fit(self, renewed: np.ndarray) -> None:
        self.cooling = np.ones_like(self.cooling)
