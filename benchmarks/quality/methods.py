"""The callbacks that make up each method."""

import keras

from .protocol import OPTAX_PEERS, OURS
from .schedules import GreedyLR, WarmupCosine
from .store import read_calibration


def callbacks_for(method: str, validates: bool) -> list[keras.callbacks.Callback]:
    """Fresh callbacks for one run. Peers that watch a loss watch the training loss if they must."""
    monitor = "val_loss" if validates else "loss"
    if method == "constant":
        return []
    if method == "grid":
        return [WarmupCosine()]
    if method == "plateau":
        return [keras.callbacks.ReduceLROnPlateau(monitor)]
    if method == "plateau-fast":
        return [keras.callbacks.ReduceLROnPlateau(monitor, factor=0.5, patience=2)]
    if method == "greedy":
        settings = read_calibration().get("greedy")
        if settings is None:
            raise RuntimeError("GreedyLR has no settings yet: run the calibrate command first.")
        return [GreedyLR(monitor, **settings)]
    if method in OPTAX_PEERS:
        from . import optax_peers

        return optax_peers.callbacks(method)
    if method in OURS:
        return [_our_scheduler(method)]
    raise ValueError(f"No method is called {method!r}.")


def _our_scheduler(method: str) -> keras.callbacks.Callback:
    import keras_qlr

    if method in ("default", "default-half"):
        return keras_qlr.QLearningRateScheduler()
    policy = keras_qlr.RulePolicy(()) if method == "keep" else method
    return keras_qlr.QLearningRateScheduler(policy=policy)
