"""CEPolicySearch against the default policy, random search and Optuna, on held-out workloads.

    KERAS_BACKEND=jax python -m benchmarks.search --workers 2

Runs start from the optimizer's default rate. Random search draws as many trials from the same first
distribution and never updates it; it chooses, prunes and confirms in the same way. Optuna gets the
wall time that the cross-entropy run took. Results are cached: delete their files to run anew.
"""

import argparse
import math
from dataclasses import asdict
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import pandas as pd

from benchmarks.quality import optuna_peer, scoring
from benchmarks.quality.protocol import SEEDS
from benchmarks.quality.runner import Job
from benchmarks.quality.store import Store
from benchmarks.quality.trainer import Trainer
from benchmarks.quality.workloads import WORKLOADS
from keras_qlr import CEPolicySearch, RulePolicy
from keras_qlr.jobs import model_search
from keras_qlr.jobs.workers import open_executor
from keras_qlr.learning.cross_entropy import CrossEntropy

# Seven small workloads. Others, such as deep-mlp, can be searched in five minutes too.
SEARCHABLE = (
    *("pima", "breast-cancer", "ionosphere", "unscaled"),
    *("early-stop", "early-stop-restore", "fine-tune-shift"),
)
METHODS = {
    "default": "Default",
    "search-ce": "CEPolicySearch",
    "search-random": "Random search",
    "search-optuna": "Optuna",
}


def run(name: str, seconds: float) -> None:
    store, trainer = Store(), Trainer(WORKLOADS[name])
    horizon = int(Job(trainer.workload, SEEDS, store).tuned()["horizon"])
    done = store.read("search-optuna").query("workload == @name")["seed"]
    for seed in set(SEEDS) - set(done):
        split = trainer.split(seed)
        validation = split.validation if trainer.workload.validates else None
        make = partial(CEPolicySearch, *split.train, validation, seed=seed, verbose=0)
        search = make(max_seconds=seconds)
        outcomes = {"search-ce": trainer.run(seed, 1, partial(list, [search]))}
        generations = max(len(search.history), 1)

        def frozen(
            self: CrossEntropy, *args: Any, init: Any = CrossEntropy.__init__, **options: Any
        ) -> None:
            init(self, *args[:3], smoothing=1e-9, patience=99)

        blind = make(max_seconds=seconds)
        with (
            patch.object(CrossEntropy, "__init__", frozen),
            patch.object(model_search, "_GENERATIONS", generations),
        ):
            outcomes["search-random"] = trainer.run(seed, 1, partial(list, [blind]))
        trials = optuna_peer.search(trainer, seed, horizon, outcomes["search-ce"].seconds)
        outcomes["search-optuna"] = min((outcome for _, outcome in trials), key=lambda o: o.val)
        counts = [s.history[-1]["trials"] if s.history else 0 for s in (search, blind)] + [
            len(trials)
        ]
        key = {"workload": name, "backend": keras.backend.backend(), "seed": seed, "start": 1.0}
        won = [isinstance(s.best_policy, RulePolicy) for s in (search, blind)] + [math.nan]
        for (method, outcome), count, rules in zip(outcomes.items(), counts, won, strict=True):
            store.append(
                method, [key | asdict(outcome) | {"trials": count, "rules_won": float(rules)}]
            )


def table() -> str:
    store = Store()
    runs = {
        method: scoring.with_ratios(store.read(method), store.read("reference"))
        for method in METHODS
    }
    searched = runs["search-ce"]
    runs["default"] = runs["default"].query("start == 1").merge(searched[scoring.PAIR])
    ratios = pd.DataFrame(
        {
            METHODS[m]: rows.groupby("workload")["ratio"].agg(scoring.geometric_mean)
            for m, rows in runs.items()
        }
    )
    ratios.loc["all"] = ratios.apply(scoring.geometric_mean)
    lines = [
        "| Workload | " + " | ".join(ratios) + " | Trials | Seconds | Rules won |",
        "|---" * 8 + "|",
    ]
    for name, row in ratios.iterrows():
        rows = searched if name == "all" else searched[searched["workload"] == name]
        costs = [
            f"{rows['trials'].mean():,.0f}",
            f"{rows['seconds'].mean():.0f}",
            f"{rows['rules_won'].sum():.0f} of {len(rows)}",
        ]
        lines.append("| " + " | ".join([str(name), *row.map("{:.3f}".format), *costs]) + " |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=SEARCHABLE)
    parser.add_argument("--seconds", type=float, default=60, help="for each search")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    with open_executor(args.workers) as executor:
        list(
            (executor.map if executor else map)(partial(run, seconds=args.seconds), args.workloads)
        )
    print(table())


if __name__ == "__main__":
    main()
