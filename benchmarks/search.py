"""Searching and learning for one model, against the default policy, random search and Optuna.

    KERAS_BACKEND=jax python -m benchmarks.search --workers 2

Runs start from the workload's usual rate, under the rules of the quality benchmark. Random search
draws all its candidates from the first distribution, and races, prunes and confirms in the same
way. Optuna gets the same seconds. Results are cached: delete their files to run anew.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from unittest.mock import patch

import keras
import numpy as np
import pandas as pd

from benchmarks.quality import optuna_peer, scoring
from benchmarks.quality.protocol import SEEDS
from benchmarks.quality.runner import Job
from benchmarks.quality.store import Store
from benchmarks.quality.trainer import Outcome, Trainer
from benchmarks.quality.workloads import WORKLOADS
from keras_qlr import CEPolicySearch, QLearningRateScheduler, learn_policy
from keras_qlr.jobs import model_search
from keras_qlr.jobs.workers import open_executor
from keras_qlr.learning.rule_search import RuleSearch

WORKLOAD_NAMES = (
    *("pima", "ionosphere", "early-stop", "early-stop-restore", "autoencoder"),
    *("deep-mlp", "batch-norm", "precision", "rare-class", "recommender"),
)
METHODS = {
    "search-ce": "CEPolicySearch",
    "search-random": "Random search",
    "search-optuna": "Optuna",
    "search-in-fit": "Without data",
    "search-learned": "learn_policy",
}


@contextmanager
def random_search() -> Iterator[None]:
    """One generation as large as all the usual ones, whose best candidate is the result."""
    ask = RuleSearch.ask

    def remembering(self: RuleSearch, count: int, rng: np.random.Generator) -> list:
        self.settling = 0
        self.asked = ask(self, count, rng)
        return self.asked

    def choosing(self: RuleSearch, scores: np.ndarray) -> np.ndarray:
        elite = self.optimiser.elite(scores)
        self.likeliest = lambda: self.asked[elite[0]]
        return elite

    candidates = model_search._GENERATIONS * model_search._CANDIDATES
    with (
        patch.multiple(RuleSearch, ask=remembering, tell=choosing),
        patch.multiple(model_search, _GENERATIONS=1, _CANDIDATES=candidates),
    ):
        yield


def searched(trainer: Trainer, seed: int, seconds: float) -> tuple[Outcome, dict[str, float]]:
    """Also says whether the interval that the search printed held on the test rows."""
    split = trainer.split(seed)
    validation = split.validation if trainer.workload.validates else None
    search = CEPolicySearch(*split.train, validation, seed=seed, max_seconds=seconds, verbose=0)
    outcome, covered = trainer.run(seed, 1, lambda: [search]), math.nan
    if printed := search.best_rules and search.best_rules.provenance.get("comparison"):
        found, default = (
            trainer.run(seed, 1, partial(list, [QLearningRateScheduler(policy)])).left_test
            for policy in (search.best_rules, "default")
        )
        covered = float(printed["low"] <= found - default <= printed["high"])
    return outcome, {"won": float(search.best_policy is search.best_rules), "covered": covered}


def learned(trainer: Trainer, seed: int, seconds: float) -> Outcome:
    workload, split = trainer.workload, trainer.split(seed)

    def build() -> keras.Model:
        model = workload.build()
        model.compile(workload.optimizer(), workload.objective.loss())
        return model

    rows = map(np.concatenate, zip(split.train, split.validation, strict=True))
    options = {"epochs": workload.epochs, "batch_size": workload.batch_size}
    if workload.early_stopping:
        options["early_stopping"] = keras.callbacks.EarlyStopping(**workload.early_stopping)
    policy = learn_policy(build, *rows, minutes=seconds / 30, seed=seed, verbose=0, **options)
    return trainer.run(seed, 1, lambda: [QLearningRateScheduler(policy)])


def run(name: str, methods: Sequence[str], seeds: Sequence[int], seconds: float) -> None:
    store, trainer = Store(), Trainer(WORKLOADS[name])
    for method in methods:
        for seed in sorted(set(seeds) - set(store.read(method, workload=[name])["seed"])):
            details: dict[str, float] = {}
            if method == "search-optuna":
                horizon = int(Job(trainer.workload, SEEDS, store).tuned()["horizon"])
                trials = optuna_peer.search(trainer, seed, horizon, seconds)
                outcome = min((outcome for _, outcome in trials), key=lambda o: o.val)
            elif method == "search-learned":
                outcome = learned(trainer, seed, seconds)
            elif method == "search-in-fit":
                if trainer.workload.epochs < 12 or trainer.workload.early_stopping:
                    continue
                outcome = trainer.run(seed, 1, lambda: [CEPolicySearch(verbose=0)])
            else:
                with random_search() if method == "search-random" else nullcontext():
                    outcome, details = searched(trainer, seed, seconds)
            key = {"workload": name, "backend": keras.backend.backend(), "seed": seed, "start": 1.0}
            store.append(method, [key | asdict(outcome) | details])


def table(store: Store, methods: Sequence[str]) -> str:
    """The default policy is scored on the workloads and seeds of the first method."""
    pairs = store.read(methods[0])[scoring.PAIR]
    runs = {"Default policy": store.read("default", start=[1]).merge(pairs)}
    runs |= {METHODS[method]: store.read(method) for method in methods}
    ratios = pd.DataFrame(
        {
            label: scoring.with_ratios(rows, store.read("reference"))
            .groupby("workload")["ratio"]
            .agg(scoring.geometric_mean)
            for label, rows in runs.items()
            if not rows.empty
        }
    )
    ratios.loc["All"] = ratios.apply(lambda column: np.exp(np.log(column).mean(skipna=False)))
    lines = ["| Workload | " + " | ".join(ratios) + " |", "|---" * (ratios.shape[1] + 1) + "|"]
    for name, row in ratios.iterrows():
        cells = row.map("{:.2f}".format).replace("nan", "-")
        lines.append(f"| {name} | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def report() -> str:
    store = Store()
    search, learning = store.read("search-ce"), "search-learned"
    searches = [method for method in METHODS if method != learning]
    covered = search["covered"]
    trust = (
        f"The found rules were used in {search['won'].sum():.0f} of {len(search)} searches. "
        f"The printed interval held in {covered.sum():.0f} of {covered.count()}."
    )
    return "\n\n".join([table(store, searches), trust, table(store, [learning])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    development = [name for name, w in WORKLOADS.items() if w.group in ("sixteen", "small")]
    parser.add_argument("--workloads", nargs="+", choices=development, default=WORKLOAD_NAMES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--seconds", type=float, default=60, help="learn_policy gets twice this")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    job = partial(run, methods=args.methods, seeds=args.seeds, seconds=args.seconds)
    with open_executor(args.workers) as executor:
        list((executor.map if executor else map)(job, args.workloads))
    print(report())


if __name__ == "__main__":
    main()
