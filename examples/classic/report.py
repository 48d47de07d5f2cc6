"""The study's tables and its picture."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats

from classic.runs import PER_WEIGHT, RATES

PLOTTED_START = 0.001


def tables(runs: pd.DataFrame) -> str:
    """For each set, every method's means over the five starts, and its test loss from each."""
    # The target is 10% above the lowest validation loss that any fixed rate reached on the split.
    lowest = runs["val_loss"].map(np.min).where(runs["method"] == "fixed rate")
    targets = 1.1 * lowest.groupby([runs["set"], runs["split"]]).transform("min")
    reached = [losses <= target for losses, target in zip(runs["val_loss"], targets, strict=True)]
    runs = runs.assign(
        reached=[hits.any() for hits in reached],
        epochs=[hits.argmax() + 1 if hits.any() else len(hits) for hits in reached],
    )
    header = ["Method", "Accuracy", "Test loss", "Epochs to target", "Reached"]
    header += [f"Loss from {rate:g}" for rate in RATES]
    lines = []
    for name, of_set in runs.groupby("set", sort=False):
        lines += [f"### {name}", "", _row(header), _row(["---"] * len(header))]
        for method, rows in of_set.groupby("method", sort=False):
            splits = rows.groupby("split")[["accuracy", "loss", "epochs"]].mean()
            cells = [
                _interval(splits[c], style)
                for c, style in zip(splits, (".1%", ".3f", ".1f"), strict=True)
            ]
            starts = rows.groupby("start", sort=False)["loss"].mean().map("{:.3f}".format)
            lines.append(_row([method, *cells, f"{rows['reached'].mean():.0%}", *starts]))
        lines.append("")
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _interval(values: pd.Series, style: str) -> str:
    """The mean over splits, with a 95% t interval if there are several."""
    if len(values) < 2:
        return format(values.mean(), style)
    return f"{values.mean():{style}} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():{style}}"


def draw(runs: pd.DataFrame, path: Path) -> None:
    runs = runs[runs["start"] == PLOTTED_START]
    sets = runs["set"].unique()
    figure, axes = pyplot.subplots(
        2, len(sets), sharex=True, squeeze=False, figsize=(12, 6), layout="constrained"
    )
    for name, (upper, lower) in zip(sets, axes.T, strict=True):
        for method in ("own policy", "default policy", "fixed rate", "momentum", *PER_WEIGHT):
            rows = runs[(runs["set"] == name) & (runs["method"] == method)]
            error, rate = np.stack(rows["error"]), np.stack(rows["rate"])
            epochs = np.arange(1, error.shape[1] + 1)
            [line] = upper.plot(epochs, error.mean(axis=0), label=method)
            if method not in ("momentum", *PER_WEIGHT):
                lower.plot(epochs, np.median(rate, axis=0), color=line.get_color())
        upper.set(title=name, ylabel="validation error")
        lower.set(xlabel="epoch", ylabel="learning rate (median)", yscale="log")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.suptitle(f"From a starting rate of {PLOTTED_START:g}")
    figure.savefig(path, dpi=100)
