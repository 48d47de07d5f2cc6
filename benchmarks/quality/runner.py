"""Makes the runs that a results folder lacks."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import keras
import pandas as pd

from keras_qlr.jobs.workers import open_executor

from . import blind_ledger, protocol, scoring
from .methods import callbacks_for, optimizer_name, recipe_rate
from .protocol import METHODS, OPTAX_PEERS, grid_multiple
from .schedules import Schedule
from .store import DESCRIPTIONS, Store
from .trainer import Outcome, Trainer
from .workloads import WORKLOADS, Workload

# In half decades from the workload's own rate, should its best rate keep running away.
FARTHEST_STEP = 14


@dataclass(frozen=True)
class Plan:
    """Which runs to make on each workload."""

    methods: Sequence[str]
    seeds: Sequence[int] = protocol.SEEDS


def available_methods() -> list[str]:
    """The methods that the current backend can run."""
    on_jax = keras.backend.backend() == "jax"
    return [method for method in METHODS if on_jax or method not in OPTAX_PEERS]


def run(
    names: Sequence[str], plan: Plan, store: Store, force: bool = False, workers: int = 1
) -> None:
    """Make every planned run that is not stored, or with ``force`` every one."""
    for method in plan.methods:
        if method not in available_methods():
            raise ValueError(f"{method} needs KERAS_BACKEND=jax.")
        _check_backend(store, method)
    blind = [name for name, w in WORKLOADS.items() if w.group in protocol.BLIND_GROUPS]
    ours = [name for name, method in METHODS.items() if method.ours]
    if set(blind) & set(names) and set(ours) & set(plan.methods) and blind_ledger.enter(Store()):
        for method in ours:  # Those rows were another version's.
            store.forget(method, workload=blind)
    for method in plan.methods if force else ():
        store.forget(method, workload=names, seed=plan.seeds)
    with open_executor(workers) as pool:
        list((pool.map if pool else map)(partial(_run_workload, plan=plan, store=store), names))


def _check_backend(store: Store, method: str) -> None:
    """Backends draw different weights from one seed, so their runs do not pair."""
    for table in ("reference", method):
        others = set(store.read(table).get("backend", ())) - {keras.backend.backend()}
        if others:
            raise ValueError(
                f"{store.folder} holds runs on {others.pop()}, and this is "
                f"{keras.backend.backend()}. Set KERAS_BACKEND, or pass another --results folder."
            )


def _run_workload(name: str, plan: Plan, store: Store) -> None:
    job = Job(WORKLOADS[name], plan.seeds, store)
    for method in METHODS:
        if method in plan.methods and (METHODS[method].real or not job.real):
            began = time.perf_counter()
            job.complete(method)
            print(f"{name}: {method} took {time.perf_counter() - began:.0f} s", flush=True)


class Job:
    """One workload's runs. Nothing is compiled until a run is missing."""

    def __init__(self, workload: Workload, seeds: Sequence[int], store: Store) -> None:
        self.workload, self.seeds, self.store = workload, seeds, store
        self.real = workload.group in protocol.REAL_GROUPS

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.workload)

    def complete(self, method: str) -> None:
        """Make the method's missing runs."""
        if method == "reference":
            self._tune()
        elif method == "optuna":
            self._search()
        else:
            self._run(method)

    def tuned(self) -> pd.Series:
        """The reference's shape, horizon and start."""
        grid = self._stored("reference")
        if grid.empty:
            raise ValueError(f"{self.workload.name} needs its reference's runs first.")
        return scoring.tuned_settings(grid).iloc[0]

    def _run(self, method: str) -> None:
        starts = protocol.STARTS if METHODS[method].starts == "all" and not self.real else (1.0,)
        done = set(self._stored(method)[["seed", "start"]].itertuples(index=False, name=None))
        missing = [run for run in itertools.product(self.seeds, starts) if run not in done]
        if not missing:
            return
        workload, multiple, epochs = self.workload, 1.0, None
        if method in OPTAX_PEERS:
            from . import optax_peers

            trainer = Trainer(workload, partial(optax_peers.optimizer, method))
        else:
            trainer = self.trainer
        if method == "recipe":
            multiple = recipe_rate(trainer.model.optimizer, workload.pretrained) / trainer.own_rate
        if workload.early_stopping and method in ("recipe", *OPTAX_PEERS):
            epochs = int(self.tuned()["horizon"])
        callbacks = partial(callbacks_for, method, workload.validates)
        for seed, start in missing:
            self._record(
                method, seed, [(start, trainer.run(seed, start * multiple, callbacks, epochs))]
            )

    def _tune(self) -> None:
        """Scan the rates on one seed. Then, for each shape and horizon, walk from the best rate so
        far until it is better than those on either side. The winner runs on all seeds."""
        horizons = protocol.HORIZONS if self.workload.early_stopping else (self.workload.epochs,)
        schedules = list(itertools.product(protocol.SHAPES, horizons))
        step, seeds = 0, self.seeds[:2]  # Real fine-tunes start near their best, and are slow.
        if not self.real:
            scan = partial(self._validation_loss, *schedules[0], self.seeds[:1])
            step, seeds = min(protocol.SCANNED_STEPS, key=scan), self.seeds
        walked = []
        for shape, horizon in schedules:
            loss = partial(self._validation_loss, shape, horizon, seeds)
            while abs(step) < FARTHEST_STEP:
                step, before = min((step, step - 1, step + 1), key=loss), step
                if step == before:
                    break
            walked.append((loss(step), shape, horizon, step))
        _, shape, horizon, step = min(walked)
        self._validation_loss(shape, horizon, self.seeds, step)
        if self._stored(DESCRIPTIONS).empty:
            self.store.append(DESCRIPTIONS, [self._description()])

    def _validation_loss(self, shape: str, horizon: int, seeds: Sequence[int], step: int) -> float:
        start = grid_multiple(step)
        stored = partial(self._stored, "reference", shape=[shape], horizon=[horizon], start=[start])
        for seed in sorted(set(seeds) - set(stored()["seed"])):
            outcome = self.trainer.run(seed, start, lambda: [Schedule(shape)], horizon)
            self._record("reference", seed, [(start, outcome)], shape=shape, horizon=horizon)
        return scoring.tuning_loss(stored(seed=seeds)).mean()

    def _search(self) -> None:
        from .optuna_peer import search

        for seed in sorted(set(self.seeds) - set(self._stored("optuna")["seed"])):
            self._record("optuna", seed, search(self.trainer, seed, int(self.tuned()["horizon"])))

    def _description(self) -> dict[str, object]:
        workload, model = self.workload, self.trainer.model
        return {
            "workload": workload.name,
            "group": workload.group,
            "description": workload.description,
            "weights": model.count_params(),
            "optimizer": optimizer_name(model.optimizer),
            "own_rate": self.trainer.own_rate,
            "budget": workload.epochs,
            "steps_per_epoch": math.ceil(workload.sizes[0] / workload.batch_size),
            "validates": workload.validates,
            "stops_early": workload.early_stopping is not None,
        }

    def _stored(self, table: str, **selection: Sequence[Any]) -> pd.DataFrame:
        return self.store.read(table, workload=[self.workload.name], **selection)

    def _record(
        self, method: str, seed: int, runs: Sequence[tuple[float, Outcome]], **setting: object
    ) -> None:
        key = {"workload": self.workload.name, "backend": keras.backend.backend(), "seed": seed}
        self.store.append(
            method, [{**key, **setting, "start": s, **asdict(run)} for s, run in runs]
        )
