"""Learning each set's own policy, and training under every method."""

from functools import partial

import keras
import numpy as np
import pandas as pd

from classic.optimizers import RPROP, DeltaBarDelta, SuperSAB
from common import halve, network, scaled, split
from keras_qlr import Policy, QLearningRateScheduler, learn_policy
from keras_qlr.tasks.uci import load_uci

RATES = (1.0, 0.1, 0.01, 0.001, 0.0001)
PER_WEIGHT = {"Delta-Bar-Delta": DeltaBarDelta, "SuperSAB": SuperSAB, "RPROP": RPROP}


def _sigmoid_network(inputs: int, optimizer: keras.Optimizer | None = None) -> keras.Model:
    return network(inputs, optimizer or keras.optimizers.SGD(), "sigmoid")


def learn(name: str, seed: int, epochs: int, rounds: int) -> Policy:
    """A set's own policy, from all but the test rows of split `seed`."""
    [(x, y)] = scaled(halve(load_uci(name), 0.2, seed)[0])
    build = partial(_sigmoid_network, x.shape[1])
    options = {"seed": seed, "epochs": epochs, "rounds": rounds, "verbose": 0}
    return learn_policy(build, x, y, only_if_better=False, **options)


def train(name: str, seed: int, policies: dict[str, Policy], epochs: int) -> pd.DataFrame:
    """One row for each method and starting rate, all from the same initial weights."""
    rows, validation, test = split(load_uci(name), seed)
    steered = {"own policy" if n == name else f"{n} policy": p for n, p in policies.items()}
    groups = [
        (keras.optimizers.SGD(), {"fixed rate": None, "default policy": "default", **steered}),
        (keras.optimizers.SGD(momentum=0.9), {"momentum": None}),
        *((optimizer(), {method: None}) for method, optimizer in PER_WEIGHT.items()),
    ]
    results = []
    for optimizer, methods in groups:
        keras.utils.set_random_seed(seed)
        model = _sigmoid_network(rows[0].shape[1], optimizer)
        optimizer.build(model.trainable_variables)
        variables = [*model.weights, *optimizer.variables]
        initial = [keras.ops.convert_to_numpy(variable) for variable in variables]
        for method, policy in methods.items():
            for rate in RATES:
                for variable, value in zip(variables, initial, strict=True):
                    variable.assign(value.copy())  # Resetting in place saves compiling again.
                optimizer.learning_rate = rate
                keras.utils.set_random_seed(seed)
                history = model.fit(
                    *rows,
                    batch_size=len(rows[0]) if method in PER_WEIGHT else 32,
                    epochs=epochs,
                    validation_data=validation,
                    validation_batch_size=len(validation[0]),
                    callbacks=[QLearningRateScheduler(policy)] if policy else [],
                    verbose=0,
                ).history
                loss, accuracy = model.evaluate(*test, batch_size=len(test[0]), verbose=0)
                results.append(
                    {"set": name, "split": seed, "method": method, "start": rate}
                    | {
                        "loss": loss,
                        "accuracy": accuracy,
                        "val_loss": np.array(history["val_loss"]),
                    }
                    | {"error": 1 - np.array(history["val_accuracy"])}
                    | {"rate": np.array(history.get("learning_rate", [rate] * epochs))}
                )
    return pd.DataFrame(results)
