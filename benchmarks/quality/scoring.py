"""From stored runs to loss ratios.

Loss ratio = (test loss + floor) / (the reference's test loss + floor), on the same workload and
seed. No loss counts as more than 1.2 times the loss of guessing, which is also what a diverged run
counts as. Ratios are averaged geometrically.
"""

import numpy as np
import numpy.typing as npt
import pandas as pd

from .protocol import DIVERGED, METHODS
from .store import DESCRIPTIONS, Store

PAIR = ["workload", "seed"]
CELL = ["workload", "start"]
SETTING = ["workload", "shape", "horizon", "start"]


def capped(loss: npt.ArrayLike, guess: npt.ArrayLike) -> np.ndarray:
    """The loss as it counts: NaN and anything above the cap become the cap."""
    return np.fmin(np.asarray(loss, float), DIVERGED * np.asarray(guess, float))


def loss_ratio(
    loss: npt.ArrayLike, other: npt.ArrayLike, guess: npt.ArrayLike, floor: npt.ArrayLike
) -> np.ndarray:
    """The ratio of each run's loss to another's."""
    floor = np.asarray(floor, float)
    return (capped(loss, guess) + floor) / (capped(other, guess) + floor)


def geometric_mean(values: npt.ArrayLike) -> float:
    """The exponential of the mean logarithm."""
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def tuning_loss(grid: pd.DataFrame) -> pd.Series:
    """What tuning minimises the mean of: each run's validation loss, on the scale of the ratio."""
    return np.log(capped(grid["val"], grid["guess"]) + grid["floor"])


def tuned_settings(grid: pd.DataFrame) -> pd.DataFrame:
    """Each workload's best shape, horizon and start, of those that ran on all its seeds."""
    settings = grid.assign(loss=tuning_loss(grid)).groupby(SETTING, as_index=False)["loss"]
    means = settings.agg(["mean", "count"])
    means = means[means["count"] == means.groupby("workload")["count"].transform("max")]
    return means.loc[means.groupby("workload")["mean"].idxmin(), SETTING]


def reference(grid: pd.DataFrame) -> pd.DataFrame:
    """The grid's runs at the tuned settings."""
    return grid.merge(tuned_settings(grid))


def with_ratios(runs: pd.DataFrame, grid: pd.DataFrame) -> pd.DataFrame:
    """The runs that the grid has a reference for, with ``ratio`` and ``left_ratio``."""
    runs = runs.merge(reference(grid)[[*PAIR, "test"]], on=PAIR, suffixes=("", "_tuned"))
    rest = (runs["test_tuned"], runs["guess"], runs["floor"])
    return runs.assign(
        ratio=loss_ratio(runs["test"], *rest), left_ratio=loss_ratio(runs["left_test"], *rest)
    )


def cells(runs: pd.DataFrame) -> pd.Series:
    """The ratio of each workload and start, over seeds."""
    return runs.groupby(CELL, sort=False)["ratio"].agg(geometric_mean)


def interval(runs: pd.DataFrame, draws: int = 2000) -> tuple[float, float]:
    """A 95% bootstrap interval of the mean ratio: workloads are redrawn, then seeds within each."""
    generator = np.random.default_rng(0)
    by_seed = np.log(runs["ratio"]).groupby([runs[key] for key in PAIR]).mean()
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


def against_no_callback(runs: pd.DataFrame, constant: pd.DataFrame, ending: str) -> pd.DataFrame:
    """Each workload's ``loss`` ratio and change in ``points`` of its metric, from its own rate.

    ``ending`` is "" to compare the best epochs, or "left_" for the models as ``fit`` left them.
    """
    both = runs.query("start == 1").merge(
        constant.query("start == 1"), on=PAIR, suffixes=("", "_plain")
    )
    both["loss"] = both[f"{ending}ratio"] / both[f"{ending}ratio_plain"]
    both["points"] = 100 * (both[f"{ending}metric"] - both[f"{ending}metric_plain"])
    return both.groupby("workload").agg({"loss": geometric_mean, "points": "mean"})


def score_methods(store: Store) -> dict[str, pd.DataFrame]:
    """Every stored method's runs, with their ratios and their workloads' groups."""
    grid = store.read("reference")
    if grid.empty:
        raise ValueError(f"{store.folder} has no reference. Run the reference into it first.")
    runs = {method: rows for method in METHODS if not (rows := store.read(method)).empty}
    runs["reference"] = reference(grid).assign(start=1.0)
    if "optuna" in runs:
        runs["optuna"] = search_results(runs["optuna"]).assign(start=1.0)
    groups = store.read(DESCRIPTIONS).reindex(columns=["workload", "group"])
    return {method: with_ratios(rows, grid).merge(groups) for method, rows in runs.items()}
