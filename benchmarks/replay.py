"""How closely `as_schedule()` repeats a steered run, on the small development workloads.

KERAS_BACKEND=jax python -m benchmarks.replay --workers 2
"""

import argparse

import keras
import pandas as pd

from benchmarks.quality import scoring
from benchmarks.quality.trainer import Trainer
from benchmarks.quality.workloads import WORKLOADS
from keras_qlr import QLearningRateScheduler
from keras_qlr.jobs.workers import open_executor


def replay(name: str) -> dict[str, object]:
    scheduler = QLearningRateScheduler()
    steered = Trainer(WORKLOADS[name]).run(0, callbacks=lambda: [scheduler])
    rate = keras.optimizers.schedules.serialize(scheduler.as_schedule())
    trainer = Trainer(
        WORKLOADS[name], lambda own: own.from_config(own.get_config() | {"learning_rate": rate})
    )
    replayed = trainer.run(0, start=None)
    ratio = scoring.loss_ratio(replayed.left_test, steered.left_test, steered.guess, steered.floor)
    undid = any(decision["undone"] for decision in scheduler.decisions)
    return {"workload": name, "undid": undid, "ratio": float(ratio)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    names = [name for name, w in WORKLOADS.items() if w.group in ("sixteen", "small")]
    with open_executor(parser.parse_args().workers) as pool:
        runs = pd.DataFrame((pool.map if pool else map)(replay, names))
    print(runs.sort_values(["undid", "ratio"]).to_string(index=False, float_format="%.3f"))


if __name__ == "__main__":
    main()
