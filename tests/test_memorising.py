"""Runs that could learn their rows by heart, with no validation to show it."""

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_diabetes, make_moons

from keras_qlr import QLearningRateScheduler, Rule, RulePolicy
from keras_qlr.model.kernels import probe_of
from keras_qlr.model.profile import profile_of
from keras_qlr.observation.profile import Profile
from keras_qlr.policy.settings import NO_OPENING

from .test_controller import controller, run_epochs

UNGUARDED = RulePolicy((), {"memorising.most_left": 0})


def noisy_rows(rows=2256):
    """Two of 100 inputs say something about the label."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 100)).astype("float32")
    return x, (2 * x[:, :2].sum(axis=1) + rng.logistic(size=rows) > 0).astype("float32")


def run(data, callbacks, epochs=20, regression=False, **options):
    """Train on 256 rows, and return the loss on the others."""
    x, y = data
    keras.utils.set_random_seed(0)
    body = (
        [layers.Dense(64, "relu") for _ in range(2)] if regression else [layers.Dense(32, "relu")]
    )
    head = layers.Dense(1, None if regression else "sigmoid")
    model = keras.Sequential([keras.Input(x.shape[1:]), *body, head])
    model.compile("adam", "mse" if regression else "binary_crossentropy")
    model.fit(x[:256], y[:256], epochs=epochs, callbacks=callbacks, verbose=0, **options)
    return model.evaluate(x[256:], y[256:], batch_size=len(y), verbose=0)


def test_without_validation_noisy_rows_end_no_worse_than_with_no_callback():
    plain = run(noisy_rows(), [])
    assert run(noisy_rows(), [QLearningRateScheduler()]) < 1.05 * plain
    assert run(noisy_rows(), [QLearningRateScheduler(UNGUARDED)]) > 1.2 * plain


def test_so_does_a_noisy_regression():
    data = [
        (part - part.mean(axis=0)) / part.std(axis=0) for part in load_diabetes(return_X_y=True)
    ]
    plain, guarded, unguarded = (
        run(data, callbacks, regression=True)
        for callbacks in ([], [QLearningRateScheduler()], [QLearningRateScheduler(UNGUARDED)])
    )
    assert guarded < 1.05 * plain and unguarded > 1.1 * plain


def test_a_regression_with_many_rows_for_each_input_keeps_its_gain():
    x = np.random.default_rng(0).uniform(-2, 2, (1256, 2))
    data = x, np.sin(2 * x[:, 0]) * x[:, 1]
    assert run(data, [QLearningRateScheduler()], regression=True) < 0.5 * run(
        data, [], regression=True
    )


def test_a_small_task_with_few_inputs_keeps_its_gain():
    moons = make_moons(1256, noise=0.15, random_state=0)
    assert run(moons, [QLearningRateScheduler()]) < 0.5 * run(moons, [])


def test_no_policy_heats_a_run_that_could_memorise_at_once():
    callback = QLearningRateScheduler(RulePolicy([Rule({}, "x3")]))
    run(noisy_rows(), [callback], 5)
    assert max(d["factor"] for d in callback.decisions if d["cause"] == "policy") == 1


def test_a_truth_table_is_meant_to_be_learned_by_heart():
    def loss(policy):
        x, y = noisy_rows(8)
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((100,)), layers.Dense(1, "sigmoid")])
        model.compile("adam", "binary_crossentropy")
        model.fit(
            x, y, epochs=60, shuffle=False, callbacks=[QLearningRateScheduler(policy)], verbose=0
        )
        return model.evaluate(x, y, verbose=0)

    always_guarded = RulePolicy((), {"memorising.fewest_labels": 0})
    unguarded = loss(UNGUARDED)
    assert loss(RulePolicy(())) == pytest.approx(unguarded)
    assert unguarded < 0.5 * loss(always_guarded)


@pytest.mark.parametrize(("rows", "cuts"), [(400, False), (20, True)])
def test_validation_that_is_yet_to_come_counts_if_it_has_enough_rows(rows, cuts):
    (x, y), callback = noisy_rows(), QLearningRateScheduler(RulePolicy(()))
    run((x, y), [callback], 10, validation_data=(x[-rows:], y[-rows:]), validation_freq=6)
    epochs = [d["epoch"] for d in callback.decisions if d["cause"] == "memorising"]
    assert bool(epochs) == cuts and all(epoch >= 5 for epoch in epochs)


@pytest.mark.parametrize(("last", "cuts"), [(0.12, False), (1.0, True)])
def test_one_noisy_reading_does_not_cool_a_run_whose_validation_falls_steeply(last, cuts):
    profile = Profile(cross_entropy=True, inputs=100)
    steered = controller(RulePolicy((), NO_OPENING), 40, 16, profile=profile, validates=True)
    losses, validations = [2, 1, 0.4, 0.1, 0.07], [2, 1, 0.3, 0.1, last]
    verdict = run_epochs(steered, losses, validations, step_rows=16, rows=140)
    assert (verdict.cause[0] == "memorising") == cuts


@pytest.mark.parametrize(
    ("shape", "body", "loss", "expected"),
    [
        ((7,), lambda: [layers.Dense(3)], "sparse_categorical_crossentropy", (7, 1)),
        ((7,), lambda: [layers.Dense(3)], "binary_crossentropy", (7, 3)),
        (
            (5,),
            lambda: [layers.Embedding(90, 4), layers.Dense(3)],
            "categorical_crossentropy",
            (90, 5),
        ),
        ((6, 6, 2), lambda: [layers.Conv2D(1, 3)], "binary_crossentropy", (72, 16)),
        ((50,), lambda: [layers.Dense(4, trainable=False), layers.Dense(1)], "mse", (4, 1)),
    ],
    ids=["classes", "several labels", "tokens", "masks", "a head on frozen features"],
)
def test_inputs_and_labels_are_counted_from_the_layers(shape, body, loss, expected):
    model = keras.Sequential([keras.Input(shape), *body()])
    model.compile("adam", loss)
    profile = profile_of(model, probe_of(model))
    assert (profile.inputs, profile.labels_a_row) == expected


@pytest.mark.parametrize(("level", "cuts"), [(0.69, False), (0.6, True)])
def test_a_fall_to_the_loss_of_guessing_is_not_taken_for_memory(level, cuts):
    profile = Profile(cross_entropy=True, inputs=8)
    steered = controller(RulePolicy((), NO_OPENING), 40, 16, profile=profile)
    losses = [0.95, 0.7, *[level] * 10]
    causes = [run_epochs(steered, [loss], step_rows=16).cause[0] for loss in losses]
    assert ("memorising" in causes) == cuts
