"""The benchmark's tables, as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from . import scoring
from .protocol import LABELS
from .scoring import geometric_mean
from .store import DESCRIPTIONS, Store

Scores = Mapping[str, pd.DataFrame]


def report(store: Store) -> str:
    """All tables. Methods without results are left out, and their targets are "not measured"."""
    scores = scoring.score_methods(store)
    sections = {
        "Targets": _targets(scores, store.read("optuna")),
        "Methods": _summary(scores),
        "Last-epoch loss ratio by workload": _by_workload(scores),
    }
    if "default" in scores:
        sections["Last-epoch loss ratio of the default policy by start"] = _by_start(scores)
    sections["Workloads"] = _workloads(store)
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items())


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _number(value: float, style: str = ".2f") -> str:
    return "-" if pd.isna(value) else format(value, style)


def _mean_and_interval(runs: pd.DataFrame, column: str) -> str:
    low, high = scoring.interval(runs, column)
    return f"{geometric_mean(runs[column]):.3f} ({low:.2f} to {high:.2f})"


def _worst(cells: pd.Series) -> str:
    workload, start = cells.idxmax()
    if cells[workload].nunique() == 1:
        return f"{cells.max():.2f} ({workload})"
    return f"{cells.max():.2f} ({workload}, {start:g}x)"


def _summary(scores: Scores) -> str:
    tuned = scores["reference"].drop_duplicates(scoring.PAIR)

    def row(method: str, runs: pd.DataFrame) -> list[object]:
        paired = runs.merge(tuned, on=scoring.PAIR, suffixes=("", "_tuned"))
        return [
            LABELS[method],
            _mean_and_interval(runs, "last"),
            _mean_and_interval(runs, "best"),
            _worst(scoring.cells(runs)),
            _number(runs["accuracy"].mean(), ".1%"),
            _number(geometric_mean(paired["epochs"] / paired["epochs_tuned"])),
            _number(runs["seconds"].mean()),
            len(scoring.cells(runs)),
        ]

    header = ["Method", "Last epoch", "Best-validation epoch", "Worst cell", "Accuracy"]
    header += ["Epochs / reference's", "Seconds a run", "Cells"]
    backends = ", ".join(tuned["backend"].unique())
    return (
        f"Loss ratios with 95% intervals; lower is better. Backend: {backends}. A cell is one "
        "workload and start. The reference is not charged for its tuning; Optuna is.\n\n"
        + _table(header, (row(method, runs) for method, runs in scores.items()))
    )


def _by_workload(scores: Scores) -> str:
    ratios = pd.DataFrame(
        {
            method: runs.groupby("workload")["last"].agg(geometric_mean)
            for method, runs in scores.items()
        }
    )
    return _ratio_table(ratios.drop(columns="reference"))


def _by_start(scores: Scores) -> str:
    ratios = scoring.cells(scores["default"]).unstack().sort_index().sort_index(axis=1)
    return _ratio_table(ratios.rename(columns="{:g}x".format))


def _ratio_table(ratios: pd.DataFrame) -> str:
    rows = ([name, *map(_number, values)] for name, values in ratios.iterrows())
    return _table(["Workload", *ratios.columns], rows)


def _workloads(store: Store) -> str:
    tuned = scoring.reference(store.read("grid"), "last")
    means = tuned.groupby("workload").mean(numeric_only=True)
    workloads = store.read(DESCRIPTIONS).join(means, on="workload", how="inner")
    rows = (
        [
            w.workload,
            w.description,
            f"{w.weights:,}",
            w.optimizer,
            f"{w.budget}, stopped at {w.epochs:.0f}" if w.stops_early else w.budget,
            w.steps_per_epoch,
            "yes" if w.validates else "no",
            f"{w.start * w.default_rate:.2g} ({w.start:g}x)",
            f"{w.test:.3g}",
            f"{w.guess:.3g}",
            _number(w.accuracy, ".1%"),
        ]
        for w in workloads.sort_values("workload").itertuples()
    )
    header = ["Workload", "What", "Weights", "Optimizer", "Epochs", "Steps an epoch", "Validation"]
    return _table([*header, "Best rate", "Tuned loss", "Guessing", "Accuracy"], rows)


def _targets(scores: Scores, trials: pd.DataFrame) -> str:
    targets = {
        "Loss ratio over all workloads and starts": ("at most 1.00", _overall(scores)),
        "Worst workload and start": ("at most 1.25", _worst_cell(scores)),
        "With half the epochs": ("at most 1.10, and ahead of every untuned peer", _half(scores)),
        "From the default rate, against no callback": ("never over 1.05", _harm(scores)),
        "Optuna's epochs to match one run": ("at least 10 times ours", _optuna(scores, trials)),
    }
    rows = []
    for name, (goal, result) in targets.items():
        measured, met = (
            (result[0], "yes" if result[1] else "no") if result else ("not measured", "-")
        )
        rows.append([name, goal, measured, met])
    return _table(["", "Target", "Measured", "Met"], rows)


# What was measured and whether it meets the target; None if the runs are missing.
Verdict = tuple[str, bool] | None


def _overall(scores: Scores) -> Verdict:
    if "default" not in scores:
        return None
    runs = scores["default"]
    return _mean_and_interval(runs, "last"), geometric_mean(runs["last"]) <= 1.0


def _worst_cell(scores: Scores) -> Verdict:
    if "default" not in scores:
        return None
    cells = scoring.cells(scores["default"])
    return _worst(cells), cells.max() <= 1.25


def _half(scores: Scores) -> Verdict:
    peers = {m: geometric_mean(scores[m]["last"]) for m in scoring.UNTUNED_PEERS if m in scores}
    if "default-half" not in scores:
        return None
    runs, rival = scores["default-half"], min(peers, key=peers.__getitem__)
    ratio = geometric_mean(runs["last"])
    measured = f"{_mean_and_interval(runs, 'last')}; best peer {peers[rival]:.3f} ({rival})"
    return measured, ratio <= 1.10 and ratio < peers[rival]


def _harm(scores: Scores) -> Verdict:
    if "default" not in scores or "constant" not in scores:
        return None
    cells = scoring.against(scores["default"].query("start == 1"), scores["constant"])
    return None if cells.empty else (f"at worst {_worst(cells)}", cells.max() <= 1.05)


def _optuna(scores: Scores, trials: pd.DataFrame) -> Verdict:
    if "default" not in scores or trials.empty:
        return None
    costs = scoring.cost_to_match(scores["default"], trials)
    if costs.empty:
        return None
    median = costs["cost"].median()
    measured = (
        f"median {median:.1f}, geometric mean {geometric_mean(costs['cost']):.1f}; "
        f"{costs['censored'].mean():.0%} of runs were never matched and count the whole search"
    )
    return measured, median >= 10
