"""What a user must be told when a `fit` ends."""

from keras_qlr.callbacks.carry_over import Scored
from keras_qlr.callbacks.messages import warn
from keras_qlr.callbacks.steered_run import SteeredRun

__all__ = ["warn_of_failures", "warn_of_harm"]

_WORSE_IN_TRAINING = 0.5
_WORSE_IN_VALIDATION = 0.25


def warn_of_failures(run: SteeredRun) -> None:
    guard = run.controller.not_finite
    if guard.failures[0] > 1:
        stopped = "Training stopped, and the" if guard.hopeless[0] else "The"
        warn(
            "The loss kept turning NaN or infinite although the learning rate was cut each "
            "time, so the rate is not the cause. Look for NaN or infinite values in the data, "
            f"and for unstable operations in the loss. {stopped} model has its last good weights."
        )


def warn_of_harm(run: SteeredRun, before: Scored | None, now: Scored) -> None:
    """Say so if a model that came in trained leaves much worse."""
    controller, losses = run.controller, run.controller.losses
    if not controller.profile.pretrained or controller.clock.open_ended:
        return
    advice = "Try a lower `max_lr`, or freeze more layers."
    last = losses.at_snapshot if run.waiting_undo else losses.last_loss
    if last[0] - losses.highest[0] > _WORSE_IN_TRAINING * abs(losses.highest[0]):
        warn(
            "The model came into this fit with a training loss of at most "
            f"{losses.highest[0]:.4g}, and leaves it with {last[0]:.4g}. {advice}"
        )
    elif before and before.rows == now.rows:  # Otherwise the validation data is another.
        scores, name = run.fit.scores, run.fit.options.monitor
        old, new = scores.monitored(before.logs), scores.monitored(now.logs)
        worse = old is not None and new is not None and new - old > _WORSE_IN_VALIDATION * abs(old)
        if worse and not scores.other_gained(now.logs, before.logs):
            warn(
                f"The model's last fit ended with {name}={before.logs[name]:.4g}, and this one "
                f"with {now.logs[name]:.4g}. If the validation data is the same, this fit has "
                f"harmed it. {advice}"
            )
