"""Pictures of runs, searches and policies. Each takes or makes its axes, and returns them."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_qlr.policy.actions import FACTORS, UNDOES
from keras_qlr.policy.conditions import describe
from keras_qlr.policy.policies import Policy, TablePolicy
from keras_qlr.reports.decisions import Decision, direction
from keras_qlr.reports.summary import KINDS, outline, summarise
from keras_qlr.storage.files import check_writable

try:
    from matplotlib import pyplot
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("Plots need Matplotlib: install keras_qlr's `plot` extra.") from error

__all__ = [
    "check_picture_path",
    "plot_decisions",
    "plot_learning",
    "plot_policy",
    "plot_search",
    "save",
]

_MOST_RULES = 10
_COLOURS = {"undo": "#882255", "cut": "#0077bb", "keep": "#bbbbbb", "raise": "#ee7733"}


def check_picture_path(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"cannot draw to {path}: end the name in .png, .svg or .pdf")
    check_writable(path)


def save(axes: Any, path: Path) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(path, dpi=110)
    pyplot.close(figure)


def _axes(given: Any, rows: int, size: tuple[float, float]) -> Any:
    if given is None:
        return pyplot.subplots(rows, sharex=True, figsize=size, layout="constrained")[1]
    if np.size(given) != rows:
        raise ValueError(f"This plot needs {rows} axes, got {np.size(given)}.")
    return given


def plot_decisions(decisions: Sequence[Decision], axes: Any = None) -> Any:
    """Loss above and rate below, by step, with raises, cuts and undos marked."""
    if not decisions:
        raise ValueError("There is nothing to plot until the callback has been through a fit.")
    upper, lower = axes = _axes(axes, 2, (8, 5.5))
    column = {key: np.array([d[key] for d in decisions], float) for key in _PLOTTED}
    steps = column["step"]
    for key, label in (("loss", "training"), ("monitored", "validation")):
        known = np.isfinite(column[key])
        if known.any():
            upper.plot(
                steps[known],
                column[key][known],
                label=label,
                color="k" if key == "loss" else "#009988",
            )
    lowest, highest = upper.dataLim.intervaly
    upper.set(ylabel="loss", yscale="log" if 0 < 10 * lowest < highest else "linear")
    upper.legend()
    lower.step(steps, column["rate"], where="post", color="k", lw=1)
    lower.axhline(decisions[-1]["own_rate"], color=_COLOURS["keep"], ls="--", label="your rate")
    undone, signs = column["undone"] > 0, np.array([direction(d) for d in decisions])
    marks = {
        "raise": ("^", ~undone & (signs > 0)),
        "cut": ("v", ~undone & (signs < 0)),
        "undo": ("X", undone),
    }
    for kind, (marker, where) in marks.items():
        lower.scatter(
            steps[where],
            column["rate"][where],
            marker=marker,
            color=_COLOURS[kind],
            label=kind,
            zorder=3,
        )
    lower.set(xlabel="step", ylabel="learning rate", yscale="log")
    lower.legend()
    return axes


_PLOTTED = ("step", "loss", "monitored", "rate", "undone")


def plot_search(history: Sequence[dict[str, Any]], axes: Any = None) -> Any:
    """The monitored value above, and the probability of each likely rule below."""
    if not history:
        raise ValueError("There is nothing to plot until the search has finished a generation.")
    upper, lower = axes = _axes(axes, 2, (12, 9))
    generations = np.arange(1, len(history) + 1)
    for key, label in (("elite", "the best few candidates"), ("default", "default policy")):
        upper.plot(generations, [line[key] for line in history], marker="o", label=label)
    upper.set(ylabel=history[0]["monitor"])
    upper.legend()
    chances = [line["rule_probabilities"] for line in history]
    rules = sorted(chances[-1], key=chances[-1].get, reverse=True)[:_MOST_RULES]
    table = np.array([[line.get(rule, 0) for line in chances] for rule in rules], ndmin=2)
    if rules:
        mesh = lower.pcolormesh(generations, range(len(rules)), table, vmin=0, vmax=1, cmap="Blues")
        lower.figure.colorbar(mesh, ax=lower, label="probability of the rule")
    lower.set_yticks(range(len(rules)), [textwrap.fill(rule, 90) for rule in rules], fontsize=7)
    lower.set(xlabel="generation", ylim=(len(rules) - 0.4, -0.6))
    lower.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def plot_learning(policy: Policy, axes: Any = None) -> Any:
    """The validation score of each round of the job that made `policy`."""
    curve = policy.provenance.get("validation_curve")
    if not curve:
        raise ValueError("This policy's provenance holds no learning curve.")
    axes = _axes(axes, 1, (7, 4))
    for key, label in (("newest", "that round's policy"), ("best", "best so far")):
        axes.plot(
            range(1, len(curve) + 1), [point[key] for point in curve], marker="o", label=label
        )
    axes.axhline(1, color=_COLOURS["keep"], label="starting policy")
    axes.set(xlabel="round", ylabel="validation loss ratio")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return axes


def plot_policy(policy: Policy, axes: Any = None) -> Any:
    """For a table, the mix of actions in each branch of its summary; for rules, their factors."""
    axes = _axes(axes, 1, (12, 8))
    if isinstance(policy, TablePolicy):
        labels, leaves = map(list, zip(*outline(summarise(policy)[0]), strict=True))
        widths = np.array([b.share * b.kinds if b else np.zeros(len(KINDS)) for b in leaves]).T
        for kind, width, end in zip(KINDS, widths, widths.cumsum(axis=0), strict=True):
            axes.barh(range(len(labels)), width, left=end - width, color=_COLOURS[kind], label=kind)
        axes.set(xlabel="share of the decisions met in learning")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend()
    else:
        labels = [f"{i}. {describe(when)}" for i, when in enumerate(policy.conditions, 1)]
        for row, choice in enumerate(policy.choices):
            factor = FACTORS[choice]
            kind = "undo" if UNDOES[choice] else KINDS[2 + int(np.sign(factor - 1))]
            bar = axes.barh(row, factor - 1, left=1, color=_COLOURS[kind])
            axes.bar_label(bar, [f" {kind} x{factor:g} "])
        axes.axvline(1, color="k", lw=1)
        axes.set(xlabel="factor on the rate", xscale="log", xlim=(0.03, 30))
    wrapped = [textwrap.wrap(label, 100, subsequent_indent="   ") for label in labels]
    width = max((len(line) for lines in wrapped for line in lines), default=0)
    labels = ["\n".join(line.ljust(width) for line in lines) for lines in wrapped]
    axes.set_yticks(range(len(labels)), labels, fontsize=8, family="monospace")
    axes.invert_yaxis()
    return axes
