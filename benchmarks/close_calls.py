"""The callback against no callback on many new seeds, where three seeds cannot tell them apart.

KERAS_BACKEND=jax python -m benchmarks.close_calls --workers 2
"""

import argparse
from functools import partial

import numpy as np
from scipy.stats import sem

from benchmarks.quality import protocol, scoring
from benchmarks.quality.trainer import Trainer
from benchmarks.quality.workloads import WORKLOADS
from keras_qlr import QLearningRateScheduler
from keras_qlr.jobs.workers import open_executor


def compare(name: str, seeds: int) -> str:
    trainer, gaps, first = Trainer(WORKLOADS[name]), [], max(protocol.SEEDS) + 1
    for seed in range(first, first + seeds):
        plain, ours = trainer.run(seed), trainer.run(seed, 1, lambda: [QLearningRateScheduler()])
        ratios = scoring.loss_ratio(
            [ours.test, ours.left_test], [plain.test, plain.left_test], plain.guess, plain.floor
        )
        gaps.append([*np.log(ratios), 100 * (ours.metric - plain.metric)])
    low, mean, high = np.mean(gaps, axis=0) + np.outer([-2, 0, 2], sem(gaps))
    best, left = (
        "{:.2f} ({:.2f} to {:.2f})".format(*np.exp([mean[i], low[i], high[i]])) for i in range(2)
    )
    return f"| {name} | {seeds} | {best} | {left} | {mean[2]:+.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    development = [name for name, w in WORKLOADS.items() if w.group not in protocol.BLIND_GROUPS]
    usual = ("rare-class", "pima", "breast-cancer", "ionosphere")
    parser.add_argument("--workloads", nargs="+", choices=development, default=usual)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    print("| Workload | Seeds | Loss over no callback's | As `fit` leaves it | Metric, in points |")
    print("|---" * 5 + "|")
    with open_executor(args.workers) as pool:
        rows = (pool.map if pool else map)(partial(compare, seeds=args.seeds), args.workloads)
        print("\n".join(rows))


if __name__ == "__main__":
    main()
