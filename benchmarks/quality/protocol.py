"""The benchmark's fixed choices: seeds, starting rates, the tuning grid and the methods."""

SEEDS = (0, 1, 2)
# Multiples of the optimizer's default rate.
STARTS = (0.01, 0.1, 1.0, 10.0, 100.0)
# The reference's grid, in half decades from the default rate, before any widening.
GRID_STEPS = range(-4, 6)

# "grid" holds every warm-up + cosine run: the reference, "cosine" and "recipe" are read from it.
KERAS_PEERS = ("grid", "constant", "plateau", "plateau-fast", "greedy")
OPTAX_PEERS = ("prodigy", "mechanic", "schedule-free")
PEERS = (*KERAS_PEERS, *OPTAX_PEERS, "optuna")
OURS = ("default", "default-half", "keep", "loss-only", "rules")
# Methods that take no starting rate: one result for each seed serves all starts.
WITHOUT_START = ("prodigy", "mechanic", "optuna")
LABELS = {
    "reference": "Tuned warm-up + cosine (reference)",
    "default": "QLearningRateScheduler()",
    "default-half": "QLearningRateScheduler(), half the epochs",
    "keep": "Always keep (ablation)",
    "loss-only": "Loss-only policy",
    "rules": "Rules policy",
    "constant": "Constant",
    "plateau": "ReduceLROnPlateau()",
    "plateau-fast": "ReduceLROnPlateau(0.5, patience 2)",
    "cosine": "Warm-up + cosine",
    "recipe": "One fixed recipe",
    "greedy": "GreedyLR",
    "prodigy": "Prodigy",
    "mechanic": "Mechanic",
    "schedule-free": "Schedule-Free",
    "optuna": "Optuna with pruning",
}

# The version for CI, which needs only data that pip installs.
SMALL_WORKLOADS = ("pima", "ionosphere")
SMALL_METHODS = ("grid", "constant", "default")
SMALL_SEEDS = (0,)
SMALL_STARTS = (0.01, 1.0, 100.0)


def grid_multiple(step: int) -> float:
    """The multiple of the default rate at a step of the grid, to three digits."""
    return float(f"{10 ** (step / 2):.3g}")
