"""From stored runs to loss ratios.

Loss ratio = (test loss + floor) / (the reference's test loss + floor), on the same workload and
seed. The floor is 5% of the loss of guessing, and no loss counts as more than 1.2 times that loss,
which is also what a diverged run counts as. Ratios are averaged geometrically.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd

from .protocol import OPTAX_PEERS, OURS, STARTS
from .store import Store, read_calibration

FLOOR = 0.05
DIVERGED = 1.2
# The validation and test columns of each way to end a run.
EPOCHS = {"last": ("val", "test"), "best": ("best_val", "best_test")}
PAIR = ["workload", "seed"]
CELL = ["workload", "start"]
UNTUNED_PEERS = ("constant", "plateau", "plateau-fast", "cosine", "recipe", "greedy", *OPTAX_PEERS)


def capped(loss: npt.ArrayLike, guess: npt.ArrayLike) -> np.ndarray:
    """The loss as it counts: NaN and anything above the cap become the cap."""
    return np.fmin(np.asarray(loss, float), DIVERGED * np.asarray(guess, float))


def loss_ratio(
    loss: npt.ArrayLike, reference_loss: npt.ArrayLike, guess: npt.ArrayLike
) -> np.ndarray:
    """The loss ratio of each run."""
    floor = FLOOR * np.asarray(guess, float)
    return (capped(loss, guess) + floor) / (capped(reference_loss, guess) + floor)


def geometric_mean(values: npt.ArrayLike) -> float:
    """The exponential of the mean logarithm."""
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def tuned_starts(grid: pd.DataFrame, epoch: str) -> pd.Series:
    """Each workload's multiple of the default rate with the lowest mean validation loss."""
    losses = grid.assign(loss=capped(grid[EPOCHS[epoch][0]], grid["guess"]))
    return losses.pivot_table("loss", "workload", "start").idxmin(axis=1)


def reference(grid: pd.DataFrame, epoch: str) -> pd.DataFrame:
    """The grid's runs at the tuned rates. Last and best-validation epochs are tuned apart."""
    return grid[grid["start"] == grid["workload"].map(tuned_starts(grid, epoch))]


def with_ratios(runs: pd.DataFrame, grid: pd.DataFrame) -> pd.DataFrame:
    """The runs that the grid has a reference for, with their ratios in ``last`` and ``best``."""
    for epoch, (_, test) in EPOCHS.items():
        tuned = reference(grid, epoch)[[*PAIR, test]].rename(columns={test: "tuned"})
        runs = runs.merge(tuned, on=PAIR)
        runs[epoch] = loss_ratio(runs[test], runs.pop("tuned"), runs["guess"])
    return runs


def cells(runs: pd.DataFrame, column: str = "last") -> pd.Series:
    """The ratio of each workload and start, over seeds."""
    return runs.groupby(CELL, sort=False)[column].agg(geometric_mean)


def interval(runs: pd.DataFrame, column: str, draws: int = 2000) -> tuple[float, float]:
    """A 95% bootstrap interval of the mean ratio: workloads are redrawn, then seeds within each."""
    generator = np.random.default_rng(0)
    by_seed = np.log(runs[column]).groupby([runs[key] for key in PAIR]).mean()
    groups = [logs.to_numpy() for _, logs in by_seed.groupby("workload")]
    picks = generator.integers(len(groups), size=(draws, len(groups)))
    means = np.empty(picks.shape)
    for index, logs in enumerate(groups):
        picked = picks == index
        means[picked] = generator.choice(logs, (picked.sum(), len(logs))).mean(axis=1)
    low, high = np.exp(np.quantile(means.mean(axis=1), [0.025, 0.975]))
    return float(low), float(high)


def incumbents(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials that beat all before them in their study, with the epochs spent by their end."""
    trials = trials.assign(spent=trials.groupby(PAIR)["epochs"].cumsum())
    best_so_far = trials.groupby(PAIR)["val"].cummin()
    before = best_so_far.groupby([trials[key] for key in PAIR]).shift(fill_value=np.inf)
    return trials[trials["val"] < before]


def search_results(trials: pd.DataFrame) -> pd.DataFrame:
    """Each study's last incumbent, charged for the epochs and time of all its trials."""
    costs = trials.groupby(PAIR, as_index=False)[["epochs", "seconds"]].sum()
    winners = incumbents(trials).groupby(PAIR).tail(1)
    return winners.drop(columns=["epochs", "seconds", "spent"]).merge(costs, on=PAIR)


def cost_to_match(runs: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """For each run, the epochs until Optuna's incumbent first has as low a test loss.

    Returns:
        ``cost``, as a multiple of the run's own epochs, and ``censored``, true where the study
        never got there, so that its whole cost stands in as a lower bound.
    """
    totals = trials.groupby(PAIR)["epochs"].sum()
    paths = dict(list(incumbents(trials).groupby(PAIR)))
    rows = []
    for run in runs.itertuples():
        path = paths.get((run.workload, run.seed))
        if path is not None:
            matched = path["spent"][capped(path["test"], run.guess) <= capped(run.test, run.guess)]
            spent = totals[run.workload, run.seed] if matched.empty else matched.iloc[0]
            rows.append((spent / run.epochs, matched.empty))
    return pd.DataFrame(rows, columns=["cost", "censored"])


def against(runs: pd.DataFrame, baseline: pd.DataFrame) -> pd.Series:
    """Each cell's last-epoch ratio to another method's, on the runs that both have."""
    both = runs.merge(baseline, on=[*PAIR, "start"], suffixes=("", "_baseline"))
    return cells(both.assign(last=both["last"] / both["last_baseline"]))


def score_methods(store: Store) -> dict[str, pd.DataFrame]:
    """Every method's runs with their ratios, in the order of the tables, without absent ones."""
    grid = store.read("grid")
    if grid.empty:
        raise ValueError(f"{store.folder} has no reference. Run the grid method into it first.")
    runs = {"reference": _at_every_start(reference(grid, "last"))}
    runs |= {method: store.read(method) for method in (*OURS, *UNTUNED_PEERS)}
    runs["cosine"] = grid[grid["start"].isin(STARTS)]
    runs["recipe"] = grid[grid["start"] == read_calibration().get("recipe_multiple")]
    trials = store.read("optuna")
    runs["optuna"] = trials if trials.empty else search_results(trials)
    for method in ("recipe", "prodigy", "mechanic", "optuna"):
        runs[method] = _at_every_start(runs[method])
    scored = {method: with_ratios(rows, grid) for method, rows in runs.items() if not rows.empty}
    scored["reference"]["best"] = 1.0  # That column's reference has a tuned rate of its own.
    return {method: rows for method, rows in scored.items() if not rows.empty}


def _at_every_start(runs: pd.DataFrame, starts: Sequence[float] = STARTS) -> pd.DataFrame:
    return pd.concat([runs.assign(start=start) for start in starts], ignore_index=True)
