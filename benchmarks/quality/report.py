"""The benchmark's tables, as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from . import blind_ledger, scoring
from .protocol import BLIND_GROUPS, GROUPS, METHODS, MOST_BLIND_SCORINGS
from .scoring import geometric_mean
from .store import DESCRIPTIONS, Store, read_calibration

Scores = Mapping[str, pd.DataFrame]

_HEADLINE_METHODS = ("default", "prodigy", "recipe")
_MISSING = "-"


def tables(store: Store) -> dict[str, str]:
    """Each table by its name. Methods and workloads without results are left out."""
    scores = scoring.score_methods(store)
    by_group = {group: _select(scores, group) for group in GROUPS}
    by_group = {group: part for group, part in by_group.items() if part}
    return {
        "headline": _headline(by_group),
        "fine-tunes": _fine_tunes(_select(scores, "real")),
        **{group: _summary(part) for group, part in by_group.items()},
        "harm": _harm(by_group),
        "by workload": _by_workload(scores),
        "search cost": _search_cost(scores, store.read("optuna")),
        "blind scorings": _blind_scorings(),
        "calibration": _calibration(),
        "workloads": _workloads(store),
    }


def _select(scores: Scores, group: str) -> Scores:
    parts = {method: runs[runs["group"] == group] for method, runs in scores.items()}
    return {method: runs for method, runs in parts.items() if not runs.empty}


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _number(value: float, style: str = ".2f") -> str:
    return _MISSING if pd.isna(value) else format(value, style)


def _mean(runs: pd.DataFrame | None) -> str:
    return _MISSING if runs is None else f"{geometric_mean(runs['ratio']):.2f}"


def _headline(by_group: Mapping[str, Scores]) -> str:
    rows = []
    for group, part in by_group.items():
        if "default" in part and "constant" in part:
            ours = part["default"]
            rows.append(
                [
                    f"{GROUPS[group]} ({ours['workload'].nunique()})",
                    f"**{_mean(ours)}**",
                    f"{(ours['ratio'] > 2).mean():.0%}",
                    f"{scoring.cells(ours).max():.2f}",
                    *(_mean(part.get(method)) for method in _HEADLINE_METHODS[1:]),
                    _mean(part["constant"].query("start == 1")),
                ]
            )
    header = ["Workloads", "This callback", "Its runs over 2", "Its worst cell", "Prodigy"]
    return _table([*header, "Fixed recipe", "No callback, usual rate"], rows)


def _fine_tunes(part: Scores) -> str:
    methods = [m for m in ("default", "constant", "reference", "prodigy") if m in part]
    metrics = pd.DataFrame({m: part[m].groupby("workload")["metric"].mean() for m in methods})
    rows = ([name, *(_number(v, ".1%") for v in row)] for name, row in metrics.iterrows())
    return _table(["Test accuracy", *(METHODS[method].label for method in methods)], rows)


def _worst(cells: pd.Series) -> str:
    workload, start = cells.idxmax()
    where = workload if len(cells[workload]) == 1 else f"{workload}, {start:g}x"
    return f"{cells.max():.2f} ({where})"


def _summary(part: Scores) -> str:
    def row(label: str, runs: pd.DataFrame) -> list[object]:
        low, high = scoring.interval(runs)
        return [
            label,
            f"{geometric_mean(runs['ratio']):.3f} ({low:.2f} to {high:.2f})",
            f"{geometric_mean(runs['left_ratio']):.3f}",
            *(f"{(runs['ratio'] > limit).mean():.1%}" for limit in (1.25, 2)),
            _worst(scoring.cells(runs)),
            len(runs),
        ]

    rows = []
    for method, runs in part.items():
        if method != "reference":
            rows.append(row(METHODS[method].label, runs))
        if method == "constant" and runs["start"].nunique() > 1:
            rows.append(row("No callback, from the usual rate only", runs.query("start == 1")))
    header = ["Method", "Loss ratio", "As `fit` leaves it", "Runs over 1.25", "Runs over 2"]
    return _table([*header, "Worst cell", "Runs"], rows)


def _harm(by_group: Mapping[str, Scores]) -> str:
    def worst(part: Scores, method: str, ending: str) -> list[str]:
        gaps = scoring.against_no_callback(part[method], part["constant"], ending)
        loss, points = gaps["loss"], gaps["points"].dropna()
        least = _MISSING if points.empty else f"{points.min():+.1f} ({points.idxmin()})"
        return [f"{loss.max():.2f} ({loss.idxmax()})", least]

    rows = (
        [
            GROUPS[group],
            METHODS[method].label,
            *worst(part, method, ""),
            *worst(part, method, "left_"),
        ]
        for group, part in by_group.items()
        for method in ("default", "keep", "prodigy")
        if method in part and "constant" in part
    )
    header = ["Workloads", "Method", "Worst loss", "Worst metric, in points"]
    return _table([*header, "Worst loss, as left", "Worst metric, as left"], rows)


def _by_workload(scores: Scores) -> str:
    """The development half only, so that single blind workloads draw no attention."""
    columns = {}
    for method in ("default", "keep", "constant", "recipe", "prodigy"):
        if method in scores:
            runs = scores[method][~scores[method]["group"].isin(BLIND_GROUPS)]
            ratios = scoring.cells(runs).unstack().sort_index(axis=1)
            for start in ratios.columns if method == "default" else (1.0,):
                name = f"Ours, {start:g}x" if method == "default" else METHODS[method].label
                columns[name] = ratios.get(start)
    ratios = pd.DataFrame(columns).sort_index()
    rows = ([name, *map(_number, values)] for name, values in ratios.iterrows())
    return _table(["Workload", *ratios.columns], rows)


def _search_cost(scores: Scores, trials: pd.DataFrame) -> str:
    if "default" not in scores or trials.empty:
        return "Not measured."
    runs = scores["default"][~scores["default"]["group"].isin(BLIND_GROUPS)]
    costs = scoring.cost_to_match(runs, trials)
    return (
        f"To match one of our runs, Optuna needs a median of {costs['cost'].median():.1f} times "
        f"its epochs.\nIt never matches {costs['censored'].mean():.0%} of them, which count as its "
        "whole search."
    )


def _blind_scorings() -> str:
    dates = list(Store().read(blind_ledger.TABLE).get("date", ()))
    when = f" ({', '.join(dates)})" if dates else ""
    count = f"{len(dates)} of the {MOST_BLIND_SCORINGS} allowed times"
    return f"The callback has been run on the blind half {count}{when}."


def _calibration() -> str:
    recipe, greedy = (read_calibration()[name] for name in ("recipe", "greedy"))
    rates = ", ".join(f"{name} {rate:g}" for name, rate in sorted(recipe["rates"].items()))
    return (
        f"The recipe's rates are {rates}.\nA fine-tune takes {recipe['fine_tuning']:g} times that. "
        f"GreedyLR has a factor of {greedy['factor']:g} and a patience of {greedy['patience']}."
    )


def _workloads(store: Store) -> str:
    tuned = scoring.reference(store.read("reference"))
    means = tuned.groupby(scoring.SETTING, as_index=False).mean(numeric_only=True)
    workloads = store.read(DESCRIPTIONS).merge(means)
    workloads["order"] = workloads["group"].map(list(GROUPS).index)
    rows = (
        [
            w.workload,
            w.group,
            w.description,
            f"{w.weights:,}",
            f"{w.optimizer} {w.own_rate:g}",
            f"{w.budget} x {w.steps_per_epoch}" + ", stopped early" * w.stops_early,
            "yes" if w.validates else "no",
            f"{w.shape}, {w.start * w.own_rate:.2g}" + f", {w.horizon} epochs" * w.stops_early,
            f"{w.test:.3g}",
            f"{w.guess:.3g}",
            _number(w.metric, ".1%"),
        ]
        for w in workloads.sort_values(["order", "workload"]).itertuples()
    )
    header = ["Workload", "Group", "What", "Weights", "Optimizer", "Epochs x steps", "Validation"]
    return _table([*header, "Reference", "Its loss", "Guessing", "Its metric"], rows)
