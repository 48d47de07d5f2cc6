"""A run's state on disk, beside the files of `BackupAndRestore`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.callbacks.backup_migrations import migrate
from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.policy.files import from_json
from keras_qlr.policy.policies import Policy
from keras_qlr.storage.checkpoints import read_checkpoint, write_checkpoint

__all__ = ["Backup", "read_backup", "write_backup"]


class Backup(NamedTuple):
    policy: Policy
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    snapshot: list[np.ndarray]

    def resume(self, run: SteeredRun) -> None:
        run.resume(self.header, self.arrays)
        run.snapshot.values = self.snapshot


def _path(folder: Path, epoch: int) -> Path:
    # Two files take turns: a kill between this write and Keras's own leaves a matching pair.
    return folder / f"keras_qlr-{epoch % 2}.npz"


def write_backup(folder: Path, epoch: int, run: SteeredRun) -> None:
    """Store the state from which `epoch` starts."""
    header, arrays = run.export()
    folder.mkdir(parents=True, exist_ok=True)
    snapshot = {f"snapshot{i}": value for i, value in enumerate(run.snapshot.values)}
    header |= {"epoch": epoch, "policy": run.policy.to_json()}
    write_checkpoint(_path(folder, epoch), header, arrays | snapshot)


def read_backup(folder: Path | None, epoch: int) -> Backup | None:
    if folder is None or epoch == 0 or not _path(folder, epoch).exists():
        return None
    header, arrays = migrate(*read_checkpoint(_path(folder, epoch)))
    if header["epoch"] != epoch:
        return None
    snapshot = [arrays.pop(name) for name in list(arrays) if name.startswith("snapshot")]
    return Backup(from_json(header["policy"]), header, arrays, snapshot)
