"""The other callbacks of a `fit`."""

import inspect
from pathlib import Path

from keras import callbacks

from keras_qlr.control.clock import Patience

__all__ = ["backup_folder", "go_first", "patience_of", "refuse_rivals"]


def go_first(callback: callbacks.Callback) -> list[callbacks.Callback]:
    """From inside `set_model`: move to the front of the calling list, and return the others.

    Keras runs callbacks in the order given, on shared logs, and tells none about the rest. Only
    from the front can an undone epoch be put right before a checkpoint, a backup or early stopping
    sees it. The list is Keras's own copy, not the user's.
    """
    frame = inspect.currentframe()
    while frame:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "set_model" else None
        if isinstance(owner, callbacks.CallbackList) and callback in owner.callbacks:
            # The caller is looping over this list; the entries after ours keep their places.
            owner.callbacks.insert(0, owner.callbacks.pop(owner.callbacks.index(callback)))
            return owner.callbacks[1:]
        frame = frame.f_back
    return []


def refuse_rivals(others: list[callbacks.Callback], own_kind: type) -> None:
    for other in others:
        if isinstance(
            other, (callbacks.ReduceLROnPlateau, callbacks.LearningRateScheduler, own_kind)
        ):
            raise ValueError(
                f"{type(other).__name__} also sets the learning rate, and the two callbacks would "
                "undo each other's work. Remove one of them."
            )


def patience_of(others: list[callbacks.Callback], monitor: str) -> Patience | None:
    """That of the least patient `EarlyStopping`, with `min_delta` if it is in a unit we read."""
    return min(
        (
            Patience(
                max(other.patience, 1),
                float(abs(other.min_delta)) * (other.monitor in (monitor, "loss")),
                other.monitor.startswith("val_"),
            )
            for other in others
            if isinstance(other, callbacks.EarlyStopping)
        ),
        default=None,
    )


def backup_folder(others: list[callbacks.Callback]) -> Path | None:
    """Where a `BackupAndRestore` keeps its files, if there is one and they are local."""
    folders = [str(o.backup_dir) for o in others if isinstance(o, callbacks.BackupAndRestore)]
    return Path(folders[0]) if folders and "://" not in folders[0] else None
