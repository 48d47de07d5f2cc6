"""The benchmark's fixed choices: halves, seeds, starting rates, the tuning grid and the methods."""

from typing import NamedTuple

GROUPS = {
    "sixteen": "The sixteen",
    "small": "Other small workloads",
    "real": "Real fine-tunes",
    "blind-small": "Blind small workloads",
    "blind-real": "Blind real fine-tunes",
}
DEVELOPMENT_GROUPS = ("sixteen", "small", "real")
BLIND_GROUPS = ("blind-small", "blind-real")
REAL_GROUPS = ("real", "blind-real")
MOST_BLIND_SCORINGS = 3

SEEDS = (0, 1, 2)
# Multiples of the workload's own rate. A real fine-tune starts from that rate only.
STARTS = (0.01, 1.0, 100.0)
FLOOR = 0.01  # Of the loss of guessing.
DIVERGED = 1.2  # No loss counts as more than this times the loss of guessing.

# The reference tries each shape, and under early stopping each horizon, in epochs.
SHAPES = ("cosine", "linear")
HORIZONS = (30, 100, 300)
# Half decades from the workload's own rate, which the reference's search scans first.
SCANNED_STEPS = range(-4, 7)


class Method(NamedTuple):
    """A way to set the rate.

    Attributes:
        ours: Whether it is the product, which may rarely be run on the blind half.
        starts: "all" runs from each start and "own" from the workload's own rate. "none" takes no
            starting rate, so one run for each seed serves all starts.
        real: Whether it runs on the real fine-tunes too.
    """

    label: str
    ours: bool = False
    starts: str = "all"
    real: bool = False


# The reference comes first: some peers take its horizon.
METHODS = {
    "reference": Method("Tuned run (the reference)", starts="none", real=True),
    "default": Method("QLearningRateScheduler()", ours=True, real=True),
    "keep": Method("Always keep", ours=True, real=True),
    "default-hot": Method("QLearningRateScheduler(), opening x10", ours=True, starts="own"),
    "keep-hot": Method("Always keep, opening x10", ours=True, starts="own"),
    "default-cold": Method("QLearningRateScheduler(), opening x0.1", ours=True, starts="own"),
    "keep-cold": Method("Always keep, opening x0.1", ours=True, starts="own"),
    "rules": Method("Rules policy", ours=True),
    "loss-only": Method("Loss-only policy", ours=True),
    "constant": Method("No callback", real=True),
    "plateau": Method("ReduceLROnPlateau(0.5, patience 2)"),
    "greedy": Method("GreedyLR"),
    "recipe": Method("Fixed recipe", starts="none", real=True),
    "prodigy": Method("Prodigy", starts="none", real=True),
    "mechanic": Method("Mechanic", starts="none"),
    "schedule-free": Method("Schedule-Free"),
    "optuna": Method("Optuna with pruning", starts="none"),
}
OPTAX_PEERS = ("prodigy", "mechanic", "schedule-free")

# The version for CI, which needs only data that pip installs.
SMALL_WORKLOADS = ("ionosphere", "parity")
SMALL_METHODS = ("reference", "constant", "recipe", "prodigy", "default", "keep-hot")
SMALL_SEEDS = (0,)


def grid_multiple(step: int) -> float:
    """The multiple of the workload's own rate at a step of the grid, to three digits."""
    return float(f"{10 ** (step / 2):.3g}")
