"""All that is known of the other callbacks of a `fit`."""

import inspect
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import callbacks

from keras_qlr.callbacks.directions import direction_of
from keras_qlr.callbacks.messages import warn
from keras_qlr.observation.patience import Patience

__all__ = ["Neighbours"]

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class Neighbours:
    """The other callbacks, or None if they could not be found."""

    def __init__(self, others: Sequence[callbacks.Callback] | None = None) -> None:
        self._found, self._others = others is not None, others or ()

    @classmethod
    def of(cls, callback: callbacks.Callback) -> Neighbours:
        """From inside `set_model`: move to the front of the calling list, and note the others.

        Keras runs callbacks in the order given, on shared logs, and tells none about the rest. Only
        from the front can a run act before a checkpoint, a backup or early stopping sees an epoch.
        The list is Keras's own copy, not the user's.
        """
        frame = inspect.currentframe()
        while frame:
            owner = frame.f_locals.get("self") if frame.f_code.co_name == "set_model" else None
            if isinstance(owner, callbacks.CallbackList) and callback in owner.callbacks:
                # The caller is looping over this list; the entries after ours keep their places.
                owner.callbacks.insert(0, owner.callbacks.pop(owner.callbacks.index(callback)))
                return cls(owner.callbacks[1:])
            frame = frame.f_back
        return cls()

    def check(self, our_kind: type) -> None:
        """Refuse rivals. If the others are unknown, say what that costs."""
        if not self._found:
            warn(
                "The callback is not directly in the list given to `fit`, so it cannot see the "
                "other callbacks. It will not cool for EarlyStopping, resume with "
                "BackupAndRestore or refuse a second scheduler. List it in `callbacks=[...]`."
            )
        for rival in self._all(
            callbacks.ReduceLROnPlateau, callbacks.LearningRateScheduler, our_kind
        ):
            raise ValueError(
                f"{type(rival).__name__} also sets the learning rate, and the two callbacks would "
                "undo each other's work. Remove one of them."
            )

    def patience(self, model: keras.Model) -> Patience | None:
        """That of the `EarlyStopping` that can strike first."""
        if not (stopper := self._stopper):
            return None
        return Patience.of(stopper, 1 if stopper.baseline is None else self.stopping_sign(model))

    def stopping_sign(self, model: keras.Model) -> int:
        """-1 if that callback wants its monitor to rise, and else 1."""
        return _sign(self._stopper, model)

    def shield_from_nan(self, model: keras.Model, logs: Mapping[str, float]) -> None:
        """Keras takes a first reading for the best even if it is NaN, and nothing then beats it.
        Give such a callback the worst possible best instead."""
        for other in self._all(callbacks.EarlyStopping, callbacks.ModelCheckpoint):
            if math.isnan(logs.get(other.monitor, 0) if other.best is None else other.best):
                other.best = _sign(other, model) * math.inf

    @property
    def restored_epoch(self) -> int | None:
        """That whose weights an `EarlyStopping` is about to bring back."""
        restoring = (s for s in self._all(callbacks.EarlyStopping) if s.best_weights is not None)
        return next((stopper.best_epoch for stopper in restoring), None)

    @property
    def backup_folder(self) -> Path | None:
        """Where a `BackupAndRestore` keeps its files, if there is one and they are local."""
        folders = [str(other.backup_dir) for other in self._all(callbacks.BackupAndRestore)]
        # Keras takes a leading ~ as it stands, and so must the files that go beside its own.
        return Path(folders[0]).absolute() if folders and "://" not in folders[0] else None

    @property
    def back_up_batches(self) -> bool:
        return any(other.save_freq != "epoch" for other in self._all(callbacks.BackupAndRestore))

    @property
    def validate_averages(self) -> bool:
        return bool(self._all(callbacks.SwapEMAWeights))

    @property
    def swap_between_epochs(self) -> bool:
        """Whether the model holds averaged weights from each epoch's end into the next epoch."""
        return any(other.swap_on_epoch for other in self._all(callbacks.SwapEMAWeights))

    @property
    def have_batch_hooks(self) -> bool:
        """Whether any code of the user's runs between training batches."""
        hooks = (getattr(other, name) for other in self._others for name in _BATCH_HOOKS)
        return any(
            not (getattr(hook, "__module__", "") or "").startswith("keras.") for hook in hooks
        )

    @property
    def _stopper(self) -> Any:
        stoppers = self._all(callbacks.EarlyStopping)
        return min(stoppers, key=lambda s: s.start_from_epoch + s.patience, default=None)

    def _all(self, *kinds: type) -> list[callbacks.Callback]:
        return [other for other in self._others if isinstance(other, kinds)]


def _sign(watcher: Any, model: keras.Model) -> int:
    return -1 if direction_of(model, watcher.monitor, watcher.mode) == "max" else 1
