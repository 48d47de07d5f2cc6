"""Makes the runs that a results folder lacks."""

import math
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property, partial

import keras
import pandas as pd

from . import scoring
from .methods import callbacks_for
from .protocol import GRID_STEPS, OPTAX_PEERS, OURS, PEERS, WITHOUT_START, grid_multiple
from .store import DESCRIPTIONS, Store
from .trainer import Outcome, Trainer
from .workloads import Workload

# How many half decades the grid may grow by, should a workload's best rate keep running away.
MAX_WIDENING = 8


@dataclass(frozen=True)
class Plan:
    """Which runs to make on each workload."""

    methods: Sequence[str]
    seeds: Sequence[int]
    starts: Sequence[float]


def available_methods() -> list[str]:
    """The methods that the current backend can run."""
    on_jax = keras.backend.backend() == "jax"
    return [method for method in (*PEERS, *OURS) if on_jax or method not in OPTAX_PEERS]


def run(
    workloads: Sequence[Workload], plan: Plan, store: Store, force: bool = False, workers: int = 1
) -> None:
    """Make every planned run that is not stored, or with ``force`` every one."""
    for method in plan.methods:
        if method not in available_methods():
            raise ValueError(f"{method} needs KERAS_BACKEND=jax.")
        _check_backend(store, method)
    for method in plan.methods if force else ():
        starts = {} if method in ("grid", *WITHOUT_START) else {"start": plan.starts}
        store.forget(method, workload=[w.name for w in workloads], seed=plan.seeds, **starts)
    work = partial(_run_workload, plan=plan, store=store)
    if workers == 1:
        for workload in workloads:
            work(workload)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(work, workloads))


def _check_backend(store: Store, method: str) -> None:
    """Backends draw different weights from one seed, so their runs do not pair."""
    for table in ("grid", method):
        others = set(store.read(table).get("backend", ())) - {keras.backend.backend()}
        if others:
            raise ValueError(
                f"{store.folder} holds runs on {others.pop()}, and this is "
                f"{keras.backend.backend()}. Set KERAS_BACKEND, or pass another --results folder."
            )


def _run_workload(workload: Workload, plan: Plan, store: Store) -> None:
    job = _Job(workload, plan, store)
    for method in sorted(plan.methods, key=lambda method: method != "grid"):
        began = time.perf_counter()
        job.complete(method)
        print(f"{workload.name}: {method} took {time.perf_counter() - began:.0f} s", flush=True)


class _Job:
    """One workload's share of a plan. Nothing is compiled until a run is missing."""

    def __init__(self, workload: Workload, plan: Plan, store: Store) -> None:
        self.workload, self.plan, self.store = workload, plan, store

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.workload)

    def complete(self, method: str) -> None:
        if method == "grid":
            self._tune()
        elif method == "optuna":
            self._search()
        else:
            self._run(method, (1.0,) if method in WITHOUT_START else self.plan.starts)

    def _run(self, method: str, starts: Sequence[float]) -> None:
        stored = self._stored(method)
        done = set(zip(stored["seed"], stored["start"], strict=True))
        missing = [
            (s, start) for s in self.plan.seeds for start in starts if (s, start) not in done
        ]
        if not missing:
            return
        trainer = self._optax_trainer(method) if method in OPTAX_PEERS else self.trainer
        for seed, start in missing:
            epochs = self._half_budget(seed) if method == "default-half" else None
            callbacks = callbacks_for(method, self.workload.validates)
            self._record(method, seed, [(start, trainer.run(seed, start, callbacks, epochs))])

    def _tune(self) -> None:
        """Run the grid, and widen it until both of its best rates are interior."""
        low, high = GRID_STEPS[0], GRID_STEPS[-1]
        for _ in range(MAX_WIDENING + 1):
            self._run("grid", [grid_multiple(step) for step in range(low, high + 1)])
            best = [scoring.tuned_starts(self._stored("grid"), e).item() for e in scoring.EPOCHS]
            if min(best) <= grid_multiple(low):
                low -= 1
            elif max(best) >= grid_multiple(high):
                high += 1
            else:
                break
        if self._stored(DESCRIPTIONS).empty:
            self.store.append(DESCRIPTIONS, [self._description()])

    def _search(self) -> None:
        from .optuna_peer import search

        done = set(self._stored("optuna")["seed"])
        for seed in self.plan.seeds:
            if seed not in done:
                self._record("optuna", seed, search(self.trainer, seed))

    def _optax_trainer(self, method: str) -> Trainer:
        from . import optax_peers

        return Trainer(self.workload, partial(optax_peers.optimizer, method))

    def _half_budget(self, seed: int) -> float:
        """Half the epochs that the reference really ran, rounded down; half of a single one."""
        epochs = self.workload.epochs
        if self.workload.early_stopping is not None:
            grid = self._stored("grid")
            if seed not in set(grid["seed"]):
                raise ValueError(f"default-half needs the grid's runs on {self.workload.name}.")
            epochs = scoring.reference(grid, "last").set_index("seed")["epochs"][seed]
        return math.floor(epochs / 2) or 0.5

    def _description(self) -> dict[str, object]:
        workload, optimizer = self.workload, self.trainer.model.optimizer
        momentum = " + momentum" if getattr(optimizer, "momentum", 0) else ""
        return {
            "workload": workload.name,
            "description": workload.description,
            "weights": self.trainer.model.count_params(),
            "optimizer": type(optimizer).__name__ + momentum,
            "default_rate": self.trainer.default_rate,
            "budget": workload.epochs,
            "steps_per_epoch": math.ceil(workload.sizes[0] / workload.batch_size),
            "validates": workload.validates,
            "stops_early": workload.early_stopping is not None,
        }

    def _stored(self, table: str) -> pd.DataFrame:
        rows = self.store.read(table)
        return rows[rows["workload"] == self.workload.name]

    def _record(self, method: str, seed: int, runs: Sequence[tuple[float, Outcome]]) -> None:
        key = {"workload": self.workload.name, "backend": keras.backend.backend(), "seed": seed}
        self.store.append(method, [{**key, "start": s, **asdict(outcome)} for s, outcome in runs])
