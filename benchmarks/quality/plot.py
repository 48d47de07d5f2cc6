"""Loss ratio against starting rate, for us and the peers."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import scoring
from .protocol import LABELS, STARTS
from .store import Store

# Dashed lines are the methods that take no starting rate.
_STYLES: dict[str, tuple[str, str]] = {
    "default": ("crimson", "o-"),
    "default-half": ("salmon", "o-"),
    "constant": ("gray", "s-"),
    "plateau-fast": ("tab:olive", "v-"),
    "cosine": ("tab:blue", "^-"),
    "greedy": ("tab:green", "D-"),
    "schedule-free": ("tab:purple", "P-"),
    "recipe": ("tab:blue", "--"),
    "prodigy": ("tab:orange", "--"),
    "mechanic": ("tab:brown", "--"),
    "optuna": ("tab:cyan", "--"),
    "reference": ("black", ":"),
}


def curves(store: Store) -> pd.DataFrame:
    """Last-epoch loss ratios over all workloads, with starts as rows and methods as columns."""
    return pd.DataFrame(
        {
            method: runs.groupby("start")["last"].agg(scoring.geometric_mean)
            for method, runs in scoring.score_methods(store).items()
        }
    )


def draw(ratios: pd.DataFrame, ax: Axes) -> Axes:
    """Draw what ``curves`` returns."""
    for method, (color, style) in _STYLES.items():
        if method in ratios:
            curve, ours = ratios[method].dropna(), method == "default"
            width, layer = (3, 3) if ours else (1.4, 2)
            ax.plot(curve, style, color=color, linewidth=width, zorder=layer, label=LABELS[method])
    ax.set(xscale="log", yscale="log")
    ax.set_xlabel("Starting rate, as a multiple of the optimizer's default")
    ax.set_ylabel("Test loss ratio to tuned warm-up + cosine (lower is better)")
    ax.minorticks_off()
    ax.set_xticks(STARTS, [f"{start:g}" for start in STARTS])
    ticks = [tick for tick in (0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4, 6) if tick <= ax.get_ylim()[1]]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.grid(alpha=0.25)
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax


def save_plot(store: Store, path: Path) -> None:
    """Write the figure."""
    figure = Figure(figsize=(9.5, 5), layout="constrained")
    draw(curves(store), figure.subplots())
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
