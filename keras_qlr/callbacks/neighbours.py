"""All that is known of the other callbacks of a `fit`."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from keras import callbacks

from keras_qlr.callbacks.messages import warn
from keras_qlr.observation.patience import Patience

__all__ = ["Neighbours"]


class Neighbours:
    """The other callbacks, or None if they could not be found."""

    def __init__(self, others: Sequence[callbacks.Callback] | None = None) -> None:
        self._found, self._others = others is not None, others or ()

    @classmethod
    def of(cls, callback: callbacks.Callback) -> "Neighbours":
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

    def patience(self, monitor: str) -> Patience | None:
        """That of the least patient `EarlyStopping`, with `min_delta` if it is in our unit."""
        return min(
            (
                Patience(
                    max(other.patience, 1),
                    float(abs(other.min_delta)) * (other.monitor in (monitor, "loss")),
                    other.monitor.startswith("val_"),
                )
                for other in self._all(callbacks.EarlyStopping)
            ),
            default=None,
        )

    @property
    def backup_folder(self) -> Path | None:
        """Where a `BackupAndRestore` keeps its files, if there is one and they are local."""
        folders = [str(other.backup_dir) for other in self._all(callbacks.BackupAndRestore)]
        return Path(folders[0]) if folders and "://" not in folders[0] else None

    def _all(self, *kinds: type) -> list[callbacks.Callback]:
        return [other for other in self._others if isinstance(other, kinds)]
