"""Telling trained models from new ones, and each kind of kernel's fan-in."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

from keras_qlr import QLearningRateScheduler, RulePolicy
from keras_qlr.model.history import History, history_of
from keras_qlr.model.kernels import is_kernel, kernel_of
from keras_qlr.model.layers import owners_in

from .helpers import X, Y, fit, make_model

NEW, PRETRAINED = History(), History(pretrained=True)


def network(**options):
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(48, "relu", **options) for _ in range(2)]
    return keras.Sequential([keras.Input((32,)), *hidden, layers.Dense(1, **options)])


def trained(**options):
    model, x = network(**options), np.random.default_rng(0).normal(size=(1024, 32))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, np.abs(x[:, :8].sum(axis=1)), epochs=10, verbose=0)
    return model


@settings(max_examples=25, deadline=None)
@given(
    st.sampled_from(["glorot_uniform", "he_normal", "orthogonal", "random_normal"]),
    st.sampled_from(["zeros", "ones", "random_normal"]),
    st.sampled_from([2, 7, 300]),
    st.integers(0, 1000),
)
def test_a_new_model_is_new_under_any_initialiser(kernels, biases, width, seed):
    keras.utils.set_random_seed(seed)
    options = {"kernel_initializer": kernels, "bias_initializer": biases}
    stack = [layers.Dense(width, **options) for _ in range(3)]
    assert history_of(keras.Sequential([keras.Input((7,)), *stack]), 0) == NEW


def test_a_smoke_test_leaves_a_model_new():
    model = make_model(keras.optimizers.Adam())
    fit(model, [], epochs=1, batch_size=128)
    assert history_of(model, 2) == NEW


def test_a_model_without_biases_is_known_by_its_kernels_frozen_or_not():
    model = trained(use_bias=False)
    assert history_of(model, 0) == PRETRAINED
    for layer in model.layers:
        layer.enable_lora(2)
    assert history_of(model, 0) == PRETRAINED


def test_new_layers_around_trained_ones():
    body = trained().layers[:-1]

    def history(*stack):
        return history_of(keras.Sequential([keras.Input((32,)), *stack]), 0)

    assert history(*body, layers.Dense(3)) == History(pretrained=True, new_head=True)
    for layer in body:
        layer.trainable = False
    assert history(*body, layers.Dense(16), layers.Dense(3)) == NEW
    assert history(body[0], layers.Dense(48), body[1], layers.Dense(3)) == History(unsure=True)


def test_the_user_can_say_whether_the_model_is_pretrained():
    def opened_at(pretrained):
        callback = QLearningRateScheduler(pretrained=pretrained)
        fit(make_model(), [callback], epochs=2)
        assert {d["pretrained"] for d in callback.decisions} == {None, pretrained is True}
        return [d["rate"] for d in callback.decisions if d["cause"] == "calibration"][-1]

    assert opened_at("auto") == opened_at(False) > 4 * opened_at(True)
    with pytest.raises(ValueError, match="pretrained"):
        QLearningRateScheduler(pretrained="yes")


@pytest.mark.parametrize(
    ("make", "shape", "fan_ins"),
    [
        (lambda: layers.Conv2D(5, 3), (8, 8, 4), [36]),
        (lambda: layers.DepthwiseConv2D(3), (8, 8, 64), [9]),
        (lambda: layers.SeparableConv2D(5, 3), (8, 8, 4), [9, 4]),
        (lambda: layers.Conv2DTranspose(5, 4, strides=2), (8, 8, 3), [12]),
        (lambda: layers.EinsumDense("abc,dc->abd", (None, 7)), (2, 6), [6]),
        (lambda: layers.LSTM(5), (2, 6), [6, 5]),
        (lambda: layers.Dense(5, lora_rank=2), (6,), [2, 2]),
        (lambda: layers.Embedding(100, 5), (6,), [1]),
        (lambda: lambda x: layers.MultiHeadAttention(2, 5)(x, x), (3, 6), [6, 6, 6, 10]),
    ],
)
def test_fan_in_is_what_adds_up_to_one_output(make, shape, fan_ins):
    inputs = keras.Input(shape)
    model = keras.Model(inputs, make()(inputs))
    owned = [(v, owners_in(model)[id(v)]) for v in model.trainable_variables]
    assert [kernel_of(*pair).fan_in for pair in owned if is_kernel(*pair)] == fan_ins


@pytest.mark.parametrize(
    ("optimizer", "epochs", "factor"),
    [("adam", 4, (200 / 32) ** 0.3), ("adam", 1, 1), ("adam", 25, 1), ("sgd", 4, 1)],
)
def test_a_short_run_opens_faster_unless_more_fits_may_follow_or_it_could_blow_up(
    optimizer, epochs, factor
):
    def opening_rate(settings):
        callback = QLearningRateScheduler(RulePolicy((), settings))
        fit(make_model(optimizer), [callback], epochs=epochs)
        return callback.decisions[0]["rate"]

    plain = opening_rate({"opening.short_power": 0})
    assert opening_rate({}) == pytest.approx(factor * plain, rel=0.01)


def test_a_first_batch_that_is_already_solved_does_not_heat_a_fine_tune():
    def peak_rate(y, settings):
        model.set_weights(weights)
        callback = QLearningRateScheduler(RulePolicy((), settings), pretrained=True)
        fit(model, [callback], 2, y=y, validation_data=None)
        return max(d["rate"] for d in callback.decisions if d["step"] >= 2)

    model = make_model(keras.optimizers.SGD(0.05))
    fit(model, [], 3, validation_data=None)
    model.optimizer.learning_rate = 1e-5  # Too far off to count.
    weights, solved = model.get_weights(), Y.copy()
    solved[:32] = keras.ops.convert_to_numpy(model(X[:32])) + 0.003
    usual = peak_rate(Y, {})
    assert peak_rate(solved, {}) < 3 * usual
    assert peak_rate(solved, {"opening.watched_steps": 0}) > 10 * usual
