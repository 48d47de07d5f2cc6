"""Good training is never thrown away, and a trained model is never harmed in silence."""

import keras
import numpy as np
import pytest
from keras import callbacks, layers, optimizers
from sklearn.datasets import load_digits

from keras_qlr import QLearningRateScheduler, Rule, RulePolicy
from keras_qlr.model.ownership import Ownership
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.model.variables import to_numpy
from keras_qlr.policy.settings import NO_OPENING

from .helpers import GOOD, VAL, Charge, Sabotage, Spy, Y, error, fit, make_data, make_model, same

DIGITS, LABELS = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(LABELS))
DIGITS, LABELS = (DIGITS[ORDER] / 16).astype("float32"), LABELS[ORDER]
KEEP = RulePolicy((), {"opening.fresh": 0.8, "opening.depth_power": 0, "opening.length_power": 0})


def classifier(optimizer="adam", **options):
    model = keras.Sequential(
        [keras.Input((64,)), layers.Dense(256, "relu"), layers.Dense(10, "softmax")]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", **options)
    return model


def spoiled(labels, share):
    rng = np.random.default_rng(0)
    return np.where(rng.random(len(labels)) < share, rng.integers(10, size=len(labels)), labels)


HELD = DIGITS[1000:], LABELS[1000:]


def overfit(model, listed, epochs=60, held=HELD, **options):
    rows = {"x": DIGITS[:400], "y": spoiled(LABELS[:400], 0.4), "batch_size": 16}
    return fit(
        model, listed, epochs, validation_data=held, validation_batch_size=800, **rows, **options
    )


def val_loss(model, held=HELD):
    return model.evaluate(*held, 800, verbose=0, return_dict=True)["loss"]


@pytest.mark.parametrize("validation", [VAL, None], ids=["validated", "unvalidated"])
@pytest.mark.parametrize("shape", [(), (3,)], ids=["scalar", "vector"])
def test_a_ramped_loss_weight_undoes_nothing(shape, validation):
    charge, spy = Charge(shape), Spy()
    model = make_model(middle=[charge])
    ramp = callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: charge.weight.assign(np.full(shape, epoch / 3, "float32"))
    )
    history = fit(model, [ramp, QLearningRateScheduler(), spy], 20, validation_data=validation)
    assert not any(history["undone"])
    assert same(model.get_weights(), spy.weights[-1])
    assert error(model) < GOOD


def test_an_objective_that_rises_out_of_sight_undoes_nothing():
    class Counting(layers.Layer):
        def build(self, shape):
            self.iterations = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, x, training=False):
            self.iterations.assign(self.iterations + float(bool(training)))
            self.add_loss(self.iterations / 50)
            return x

    clock = Counting()
    model = make_model(middle=[clock])
    history = fit(model, [QLearningRateScheduler()], 20)
    assert history["val_loss"][-1] > 2 * min(history["val_loss"])
    assert error(model) < GOOD
    assert to_numpy(clock.iterations) > 150


@pytest.mark.parametrize("kind", ["growing", "chunks", "outlier"])
def test_data_whose_loss_differs_from_part_to_part_undoes_nothing(kind):
    x, y = make_data(2048, 2)
    noise, part = np.random.default_rng(0).normal(size=y.shape), np.arange(2048)[:, None]
    sizes = {
        "growing": np.exp(part / 400) / 10,
        "chunks": 12 * (part // 512 == 2),
        "outlier": 1e4 * (part == 900),
    }
    y = (y + sizes[kind] * noise).astype("float32")
    model, plain = (make_model(optimizers.Adam(), "mae") for _ in range(2))
    history = fit(model, [QLearningRateScheduler(KEEP)], 4, x=x, y=y, validation_data=None)
    assert not any(history["undone"])
    expected = fit(plain, [], 4, x=x, y=y, validation_data=None)["loss"]
    assert 0.7 * expected[-1] < history["loss"][-1] < expected[-1]


def test_new_data_in_the_next_one_epoch_fit_is_learned():
    model, (x, y) = make_model("adam"), make_data(1024, 2)
    fit(model, [QLearningRateScheduler()], 4, x=x, y=y)
    new = {"x": x, "y": 5 - 3 * y, "validation_data": (VAL[0], 5 - 3 * VAL[1])}
    histories = [fit(model, [QLearningRateScheduler()], 1, **new) for _ in range(5)]
    assert not any(history["undone"][0] for history in histories)
    assert histories[0]["loss"][0] > 2
    assert model.evaluate(*new["validation_data"], verbose=0) < 9 * GOOD


def test_a_split_of_sorted_rows_does_not_bring_back_an_untrained_model():
    order, model = np.argsort(LABELS[:600], kind="stable"), classifier()
    x, y = DIGITS[order], LABELS[order]
    rows = {"x": x, "y": y, "validation_data": None, "validation_split": 0.2, "shuffle": True}
    history = fit(model, [QLearningRateScheduler()], 20, **rows)
    assert not any(history["undone"])
    assert model.evaluate(x[:480], y[:480], verbose=0) < 0.05


def test_a_rising_validation_loss_does_not_cost_accuracy():
    model, held = classifier(metrics=["accuracy"]), (DIGITS[1000:], spoiled(LABELS[1000:], 0.35))
    history = fit(
        model, [QLearningRateScheduler()], 20, x=DIGITS[:800], y=LABELS[:800], validation_data=held
    )
    assert history["val_loss"][-1] > 1.3 * min(history["val_loss"])
    assert model.evaluate(*held, verbose=0)[1] >= history["val_accuracy"][-1]


def test_an_unweighted_validation_loss_does_not_judge_weighted_training():
    def run(validation):
        model = make_model(loss=keras.losses.BinaryCrossentropy(from_logits=True))
        options = {"y": 1.0 * (Y > 2), "class_weight": {0: 1.0, 1: 25.0}}
        fit(model, [QLearningRateScheduler()], 20, validation_data=validation, **options)
        return model.get_weights()

    assert same(run((VAL[0], 1.0 * (VAL[1] > 2))), run(None))


def test_lagging_statistics_undo_nothing():
    model = make_model("adam", middle=[layers.BatchNormalization(), layers.Dense(8, "relu")])
    eager = RulePolicy([Rule({"val_excess": (0, None)}, "undo and x0.5")], {"opening.fresh": 4})
    history = fit(model, [QLearningRateScheduler(eager)], 20)
    assert np.diff(history["val_loss"]).max() > 0
    assert not any(history["undone"])


@pytest.mark.parametrize("restore", ["auto", True, False])
def test_an_overfitted_model_ends_as_asked(restore):
    model, held = classifier(), (HELD[0], spoiled(HELD[1], 0.4))  # As noisy as the training rows.
    history = overfit(
        model, [QLearningRateScheduler(KEEP, restore_best_weights=restore)], held=held
    )
    assert history["val_loss"][-1] > 1.3 * min(history["val_loss"])
    assert history["undone"] == [0] * 59 + [bool(restore)]
    highest = 1.1 * min(history["val_loss"]) if restore == "auto" else np.inf
    earned = {
        "auto": history["val_loss"],
        True: [min(history["val_loss"])],
        False: history["val_loss"][-1:],
    }
    assert any(
        val_loss(model, held) == pytest.approx(loss, rel=1e-4) and loss <= highest
        for loss in earned[restore]
    )


def test_a_last_epoch_without_validation_ends_on_the_last_or_the_best_weights():
    model, spy = make_model(), Spy()
    fit(model, [QLearningRateScheduler(), spy], 9, validation_freq=5)
    assert same(model.get_weights(), spy.weights[-1])
    model = classifier()
    history = overfit(model, [QLearningRateScheduler(KEEP)], 59, validation_freq=5)
    assert history["undone"][-1]
    assert any(
        val_loss(model) == pytest.approx(loss, rel=1e-4) for loss in history["val_loss"][:-1]
    )
    assert val_loss(model) < 1.1 * min(history["val_loss"])


@pytest.mark.parametrize("swap", [None, False, True], ids=["plain", "swapped", "swapped on epochs"])
def test_with_averaged_weights_the_user_gets_what_was_judged(swap):
    model = classifier(optimizers.Adam(use_ema=True, ema_momentum=0.99))
    swapper = [] if swap is None else [callbacks.SwapEMAWeights(swap)]
    history = overfit(model, [*swapper, QLearningRateScheduler(KEEP, restore_best_weights=True)])
    assert history["undone"][-1]
    assert val_loss(model) == pytest.approx(min(history["val_loss"]), rel=1e-3)


def test_a_trained_model_with_averages_survives_nan_in_the_data():
    model = make_model(optimizers.Adam(0.01))
    fit(model, [], 5)
    before = model.get_weights()
    model.compile(optimizers.Adam(use_ema=True), "mse")
    with pytest.warns(RuntimeWarning, match="last good weights"):
        fit(model, [QLearningRateScheduler()], y=Y * np.nan)
    assert same(model.get_weights(), before)


def trained():
    model = make_model(optimizers.Adam(0.01))
    fit(model, [QLearningRateScheduler()], 15)
    return model


def test_a_trained_model_that_the_rate_harms_is_recovered():
    model = trained()
    before = error(model)
    model.compile(optimizers.Adam(1.0), "mse")
    history = fit(
        model, [QLearningRateScheduler(RulePolicy((), NO_OPENING))], 12, validation_data=None
    )
    assert any(history["undone"])
    assert error(model) < 1.2 * before


def test_harm_that_comes_too_late_to_mend_is_reported_with_both_figures():
    with pytest.warns(RuntimeWarning, match=r"at most 0\.0\d+, and leaves it with 0\.[1-9]"):
        fit(trained(), [QLearningRateScheduler(), Sabotage(4, 4, 0.5)], 5, validation_data=None)


def test_a_fit_that_ends_far_below_the_last_ones_scores_says_so():
    model = trained()
    model.compile("adam", "mse")
    with pytest.warns(
        RuntimeWarning, match=r"last fit ended with val_loss=0\.0\d+, and this one with"
    ):
        fit(model, [QLearningRateScheduler()], 5, y=Y + 1)


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_epoch_end", "on_train_batch_end"])
def test_an_undo_rewinds_statistics_and_leaves_the_users_variables(hook):
    def count(index, logs):
        calls.append(0)
        counter.model.layers[1].weight.assign(np.full(3, 1e-6 * len(calls), "float32"))

    calls, counter = [], callbacks.LambdaCallback(**{hook: count})
    model = make_model(middle=[Charge((3,)), layers.BatchNormalization()])
    history = fit(
        model, [counter, QLearningRateScheduler(), Sabotage(2, 6, only_trainable=True)], 3
    )
    assert history["undone"][-1]
    assert to_numpy(model.layers[1].weight) == pytest.approx(1e-6 * len(calls))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_state_that_a_custom_layer_keeps_in_training_is_rewound():
    class Centre(layers.Layer):
        def build(self, shape):
            self.mean = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)

        def call(self, x, training=False):
            if training:
                self.mean.assign(0.5 * self.mean + 0.5 * keras.ops.mean(x, axis=0))
            return x - keras.ops.stop_gradient(self.mean)

    model, callback = (
        make_model(middle=[Centre()]),
        QLearningRateScheduler(KEEP, restore_best_weights=True),
    )
    spoiler = callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: model.layers[0].kernel.assign(
            model.layers[0].kernel * (1 + epoch // 9)
        )
    )
    history = fit(model, [callback, spoiler])
    assert history["undone"][-1]
    assert error(model) == pytest.approx(min(history["val_loss"]), rel=1e-3)


def test_frozen_weights_are_not_in_the_snapshot():
    model = make_model("sgd", middle=[layers.Dense(500, trainable=False), layers.Dense(400)])
    model.layers[2].enable_lora(1)
    model.compile("sgd", "mse")
    snapshot = Snapshot(model, Ownership(model, batch_hooks=False))
    trainable = sum(np.prod(weight.shape) for weight in model.trainable_weights)
    assert sum(value.size for value in snapshot.values.values()) == trainable + 1  # The step count.


def test_losses_after_a_huge_one_are_not_read_as_zero():
    x, y = make_data(2048, 2)
    y[100] = 1e7
    callback = QLearningRateScheduler(KEEP)
    fit(make_model(optimizers.Adam(clipnorm=1.0)), [callback], 1, x=x, y=y)
    assert max(decision["loss"] for decision in callback.decisions) > 1e10
    assert min(decision["loss"] for decision in callback.decisions) > 0.01
