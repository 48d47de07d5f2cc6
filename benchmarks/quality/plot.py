"""The tail of the loss ratio on the development half's small workloads, for us and the peers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from . import scoring
from .protocol import METHODS
from .store import Store

_COLOURS = {
    "default": "crimson",
    "keep": "salmon",
    "prodigy": "tab:orange",
    "mechanic": "tab:brown",
    "recipe": "tab:blue",
    "constant": "gray",
}
_TICKS = (0.8, 1, 1.25, 2, 4, 8)


def save_plot(store: Store, path: Path) -> None:
    """Draw the share of each method's runs, from the usual rate, that end above each loss ratio."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    ax, limits = figure.subplots(), np.geomspace(_TICKS[0], _TICKS[-1], 400)
    scores = scoring.score_methods(store)
    for method, colour in _COLOURS.items():
        if method in scores:
            runs = scores[method].query("start == 1 and group in ('sixteen', 'small')")
            shares = (runs["ratio"].to_numpy() > limits[:, None]).mean(axis=1)
            width = 3 if method == "default" else 1.4
            ax.plot(limits, shares, color=colour, linewidth=width, label=METHODS[method].label)
    ax.set(xscale="log", xlabel="Test loss against a tuned run", ylabel="Runs that end above it")
    ax.minorticks_off()
    ax.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    figure.savefig(path, dpi=120)
