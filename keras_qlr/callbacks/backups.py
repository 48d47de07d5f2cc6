"""A run's state on disk, beside the files of `BackupAndRestore`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.callbacks.backup_migrations import migrate
from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.policy.files import from_json
from keras_qlr.policy.policies import Policy
from keras_qlr.reports.decisions import Decision
from keras_qlr.storage.checkpoints import read_checkpoint, write_checkpoint
from keras_qlr.storage.files import replacing

__all__ = ["Backup", "BackupFolder"]

_KERAS_FILE = "training_metadata.json"  # Without it, Keras has restored nothing.


class Backup(NamedTuple):
    policy: Policy
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    snapshot: dict[int, np.ndarray]
    decisions: list[Decision]

    def resume(self, run: SteeredRun, epoch: int) -> None:
        """Keras starts `epoch` anew, even if it saved its weights in the middle of it."""
        clock = self.header["clock"] | {"epoch": epoch, "offset": 0}
        arrays = self.arrays | {"samples.checked": run.controller.samples.checked}
        undoes = self.header.get("waiting_undo")
        run.resume(self.header | {"clock": clock}, self.arrays if undoes else arrays)
        run.snapshot.load(self.snapshot)
        run.decisions[:] = self.decisions


class BackupFolder:
    """The state is rewritten each time. The policy is written once, and decisions are appended."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._policy, self._decisions = folder / "keras_qlr-policy.json", folder / "keras_qlr.jsonl"
        self._written: int | None = None

    def _state(self, epoch: int) -> Path:
        # Two files take turns: a kill between this write and Keras's own leaves a matching pair.
        return self._folder / f"keras_qlr-{epoch % 2}.npz"

    def write(self, run: SteeredRun) -> None:
        if self._written is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            if run.controller.clock.steps == 0:  # Any older state is another run's.
                self._state(run.controller.clock.epoch + 1).unlink(missing_ok=True)
            run.policy.save(self._policy)
        lines = (f"{json.dumps(line)}\n".encode() for line in run.decisions[self._written :])
        with (
            replacing(self._decisions)
            if self._written is None
            else self._decisions.open("ab") as file
        ):
            file.writelines(lines)
        self._written = len(run.decisions)
        (header, arrays), epoch = run.export(), run.controller.clock.epoch
        snapshot = {f"snapshot{place}": value for place, value in run.snapshot.values.items()}
        header |= {"epoch": epoch, "decision_count": self._written}
        write_checkpoint(self._state(epoch), header, arrays | snapshot)

    def read(self, epoch: int) -> Backup | None:
        """The state in or before `epoch` or, if Keras saves more rarely, the nearest one."""
        paths = [path for path in map(self._state, (epoch, epoch + 1)) if path.exists()]
        if not paths or not (self._folder / _KERAS_FILE).exists():
            return None
        header, arrays = migrate(*read_checkpoint(paths[0]))
        names = [name for name in arrays if name.startswith("snapshot")]
        snapshot = {int(name.removeprefix("snapshot")): arrays.pop(name) for name in names}
        if "decisions" in header:  # Version 1 holds everything in the one file.
            return Backup(
                from_json(header["policy"]), header, arrays, snapshot, header["decisions"]
            )
        lines = self._decisions.read_bytes().splitlines()[: header["decision_count"]]
        decisions = [json.loads(line) for line in lines]
        return Backup(from_json(self._policy.read_bytes()), header, arrays, snapshot, decisions)
