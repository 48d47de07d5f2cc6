"""Carrying a run over to the next `fit`, in this process or, through a backup, in another."""

from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras
import numpy as np

from keras_qlr.callbacks.live import Rates
from keras_qlr.callbacks.steering import Steering
from keras_qlr.checkpoints import read_checkpoint, write_checkpoint
from keras_qlr.control.policies import Policy
from keras_qlr.control.policy_file import from_json, to_json
from keras_qlr.optimizers import steps_taken

__all__ = ["Backup", "carry_on", "forget", "read_backup", "remember", "track", "write_backup"]


class _Ended(NamedTuple):
    policy: Policy
    monitor: str
    steps: int
    header: dict[str, Any]
    memory: dict[str, np.ndarray]


# By optimizer, not by callback: a new callback on the same model continues, as a loop of one-epoch
# fits needs, and the same callback on a new model does not.
_ENDED: WeakKeyDictionary[Any, _Ended] = WeakKeyDictionary()
_RATES: WeakKeyDictionary[Any, Rates] = WeakKeyDictionary()


def track(model: keras.Model) -> Rates:
    """The model's rates. If a steered `fit` was cut short, the user's own rates come back first."""
    last = _RATES.get(model.optimizer)
    if last and last.read() == last.written:
        last.hand_back()
    rates = _RATES[model.optimizer] = Rates(model)
    return rates


def remember(model: keras.Model, run: Steering) -> None:
    header, memory = run.state()
    monitor = run.options.monitor.name
    _ENDED[model.optimizer] = _Ended(run.policy, monitor, steps_taken(model), header, memory)


def forget(model: keras.Model) -> None:
    _ENDED.pop(model.optimizer, None)


def carry_on(model: keras.Model, run: Steering, epochs: range) -> None:
    """Continue the model's last run, if this `fit` is its next part or one more single epoch."""
    last = _ENDED.pop(model.optimizer, None)
    if last is None or (last.policy, last.monitor) != (run.policy, run.options.monitor.name):
        return
    untouched = last.steps == steps_taken(model) and np.array_equal(
        last.memory["checked_sample"], run.controller.memory.checked_sample
    )
    follows = epochs.start == last.header["clock"]["epoch"]
    if untouched and (follows or len(epochs) == 1) and not last.memory["failures"].any():
        batches = run.controller.clock.epoch_steps
        run.restore(
            last.header | {"decisions": [], "saved_logs": last.header["last_logs"]}, last.memory
        )
        run.controller.clock.extend(None if len(epochs) == 1 else epochs.stop, batches)
        run.controller.carry_on()


class Backup(NamedTuple):
    policy: Policy
    header: dict[str, Any]
    memory: dict[str, np.ndarray]
    snapshot: list[np.ndarray]

    def resume(self, run: Steering) -> None:
        run.restore(self.header, self.memory)
        run.snapshot.values = self.snapshot


def _path(folder: Path, epoch: int) -> Path:
    # Two files take turns: a kill between this write and Keras's own leaves a matching pair.
    return folder / f"keras_qlr-{epoch % 2}.npz"


def write_backup(folder: Path, epoch: int, run: Steering) -> None:
    """Store the state from which `epoch` starts."""
    header, memory = run.state()
    folder.mkdir(parents=True, exist_ok=True)
    snapshot = {f"snapshot{i}": value for i, value in enumerate(run.snapshot.values)}
    header |= {"epoch": epoch, "policy": to_json(run.policy)}
    write_checkpoint(_path(folder, epoch), header, memory | snapshot)


def read_backup(folder: Path | None, epoch: int) -> Backup | None:
    if folder is None or epoch == 0 or not _path(folder, epoch).exists():
        return None
    header, arrays = read_checkpoint(_path(folder, epoch))
    if header["epoch"] != epoch:
        return None
    snapshot = [arrays.pop(name) for name in list(arrays) if name.startswith("snapshot")]
    return Backup(from_json(header["policy"]), header, arrays, snapshot)
