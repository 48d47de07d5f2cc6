"""The callback's main job, and the losses, data and optimizers that it meets."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

from keras_qlr import QLearningRateScheduler, Rule, RulePolicy
from keras_qlr.model.variables import peek, read_values, write_values

from .helpers import (
    BACKEND,
    GOOD,
    VAL,
    Sabotage,
    X,
    Y,
    error,
    final_score,
    fit,
    make_model,
    only_tensorflow,
    rate,
    same,
)

optimizers = keras.optimizers


@pytest.mark.parametrize("start", [1e-8, 100.0])
@pytest.mark.parametrize("validation", [VAL, None], ids=["validated", "unvalidated"])
def test_it_trains_well_from_absurd_rates_and_hands_the_rate_back(start, validation):
    model, callback = make_model(optimizers.SGD(start)), QLearningRateScheduler()
    history = fit(model, [callback], validation_data=validation)
    assert error(model) < GOOD
    assert rate(model) == pytest.approx(start)
    assert len(set(history["learning_rate"])) > 5
    json.dumps([history, callback.decisions], allow_nan=False)
    assert {"step", "state", "action", "rate", "undone", "cosine"} <= set(
        pd.DataFrame(callback.decisions)
    )


@pytest.mark.parametrize("name", ["loss-only", "rules"])
def test_the_other_shipped_policies_rescue_a_low_start(name):
    model = make_model()
    fit(model, [QLearningRateScheduler(name)], epochs=20)
    assert error(model) < 2 * GOOD


def test_a_deep_network_under_momentum_is_not_ruined_from_any_initialisation():
    deep = [keras.layers.Dense(16, "relu") for _ in range(8)]
    model, rng = make_model(optimizers.SGD(momentum=0.9), middle=deep), np.random.default_rng(0)
    model.optimizer.build(model.trainable_variables)
    weights, fresh = model.get_weights(), read_values(model.optimizer.variables)
    for _ in range(5):
        model.set_weights([rng.permutation(w.ravel()).reshape(w.shape) for w in weights])
        write_values(model.optimizer.variables, fresh)
        fit(model, [QLearningRateScheduler()], epochs=25)
        assert error(model) < GOOD


@pytest.mark.parametrize("new_head", [False, True])
def test_a_pretrained_model_and_its_new_head_are_recognised(new_head):
    model, callback = make_model(optimizers.Adam(0.01)), QLearningRateScheduler()
    fit(model, [], epochs=10)
    if new_head:
        model = keras.Sequential([keras.Input((4,)), model.layers[0], keras.layers.Dense(1)])
    model.compile("adam", "mse")
    fit(model, [callback], epochs=2)
    seen = {(d["pretrained"], d["new_head"]) for d in callback.decisions if d["action"]}
    assert seen == {(1, new_head)}


def test_batch_normalisation_is_found_inside_a_custom_layer():
    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.parts = {"norm": keras.layers.BatchNormalization(momentum=0.9)}

        def call(self, x):
            return self.parts["norm"](x)

    callback = QLearningRateScheduler()
    fit(make_model(middle=[Block()]), [callback], epochs=2)
    first = next(d for d in callback.decisions if d["action"])
    assert first["stale_statistics"] == pytest.approx(0.9 ** first["step"])


def test_large_weights_are_saved_and_restored_exactly():
    variable = keras.Variable(np.arange(2**17, dtype="float32").reshape(512, -1))
    values = read_values([variable])
    for _ in range(2):
        variable.assign_add(keras.ops.ones(variable.shape))
        assert peek(variable, (slice(0, 1), slice(0, 2))).tolist() == [[1, 2]]
        write_values([variable], values)
    assert np.array_equal(values[0].ravel(), np.arange(2**17))


def test_verbose_prints_a_line_for_each_change(capsys):
    callback = QLearningRateScheduler(RulePolicy([Rule({"epochs": (2, 2.1)}, "x0.3")]), verbose=1)
    fit(make_model(), [callback], epochs=3)
    lines = [line for line in capsys.readouterr().out.splitlines() if line]
    assert (
        lines[0].startswith("Epoch 1, step 1: the warm-up begins at") and "your 1e-05" in lines[0]
    )
    [cut] = [d for d in callback.decisions if d["action"] == "x0.3"]
    said = f"step 16: cut the learning rate from {cut['rate_before']:.2g} to {cut['rate']:.2g}"
    assert len(lines) == 2 and said in lines[1] and "epoch count" in lines[1]


@pytest.mark.parametrize("factor", [np.nan, 30])
def test_a_diverged_window_is_undone_with_its_optimizer_state(factor):
    model, callback = make_model(), QLearningRateScheduler()
    history = fit(model, [callback, Sabotage(3, 1, factor), Sabotage(4, 7, factor)], epochs=14)
    assert sum(d["cause"] in ("not_finite", "lurched") for d in callback.decisions) == 2
    assert history["undone"][:13] == [epoch in (3, 4) for epoch in range(13)]
    assert all(np.isfinite(keras.ops.convert_to_numpy(v)).all() for v in model.optimizer.variables)
    assert error(model) < 2 * GOOD
    assert error(model) == pytest.approx(final_score(history), rel=1e-3)


def test_the_rate_in_use_stays_in_bounds_and_is_the_one_logged():
    used = []
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: used.append(rate(spy.model))
    )
    history = fit(make_model(), [spy, QLearningRateScheduler(min_lr=1e-3, max_lr=3e-3)], epochs=4)
    assert 1e-3 <= min(used) < max(used) <= 3e-3
    assert history["learning_rate"] == used[7::8]


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-8, 0), (1, -100), (1, -0.5), (1, 1000)])
def test_scaling_or_shifting_the_loss_changes_little(scale, shift):
    model = make_model(optimizers.SGD(), lambda y, p: scale * keras.ops.square(y - p) + shift)
    fit(model, [QLearningRateScheduler()])
    assert error(model) < GOOD


@pytest.mark.parametrize("level", [0.0, 3.0])
def test_a_constant_loss_leaves_the_model_as_it_was(level):
    model = make_model(loss=lambda y, p: 0 * p + level)
    before = model.get_weights()
    history = fit(model, [QLearningRateScheduler()])
    assert same(before, model.get_weights())
    assert all(0 < value < np.inf for value in history["learning_rate"])


def test_several_outputs_class_weights_and_a_metric_to_maximise():
    inputs = keras.Input((4,))
    hidden = keras.layers.Dense(16, "relu")(inputs)
    heads = {name: keras.layers.Dense(1, "sigmoid", name=name)(hidden) for name in "ab"}
    model = keras.Model(inputs, heads)
    model.compile(optimizers.Adam(1e-6), dict.fromkeys("ab", "bce"), metrics={"a": "accuracy"})
    y, val_y = ({"a": 1.0 * (y > 0), "b": 1.0 * (y > 1)} for y in (Y, VAL[1]))
    callback = QLearningRateScheduler(monitor="val_a_accuracy", restore_best_weights=True)
    accuracy = fit(model, [callback], y=y, validation_data=(VAL[0], val_y))["val_a_accuracy"]
    assert (
        model.evaluate(VAL[0], val_y, verbose=0, return_dict=True)["a_accuracy"]
        == max(accuracy)
        > 0.85
    )

    single = make_model(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    options = {"y": y["a"], "validation_data": None, "class_weight": {0: 5.0, 1: 1.0}}
    losses = fit(single, [QLearningRateScheduler()], **options)["loss"]
    assert losses[-1] < losses[0] / 2


def batches():
    for start in range(0, 256, 32):
        yield X[start : start + 32], Y[start : start + 32]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 8

    def __getitem__(self, i):
        return list(batches())[i]


def unknown_length():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda x, y: True).batch(32)


@pytest.mark.filterwarnings("error:keras_qlr", "ignore:Your input ran out")
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"x": (b for _ in range(99) for b in batches()), "y": None, "steps_per_epoch": 8},
        lambda: {"x": Batches(), "y": None},
        lambda: {"x": unknown_length(), "y": None},
        lambda: {"batch_size": 256, "epochs": 60},
        lambda: {"batch_size": 2, "epochs": 1},
        lambda: {"validation_freq": 3},
    ],
    ids=["generator", "pydataset", "unknown", "one-batch", "one-epoch", "validation-freq"],
)
def test_any_shape_of_data(options):
    model = make_model()
    fit(model, [QLearningRateScheduler()], **options())
    assert error(model) < GOOD


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(
            lambda: make_model(steps_per_execution=3),
            marks=pytest.mark.skipif(BACKEND == "torch", reason="Keras has none on torch"),
            id="steps-per-execution",
        ),
        pytest.param(
            lambda: make_model(optimizers.Adam(1e-5, gradient_accumulation_steps=3)),
            id="accumulation",
        ),
        pytest.param(
            lambda: make_model(optimizers.Adam(1e-5, use_ema=True, ema_momentum=0.9)), id="ema"
        ),
    ],
)
def test_grouped_and_averaged_steps(build):
    model = build()
    fit(model, [QLearningRateScheduler()], epochs=20)
    assert error(model) < GOOD


NAMES = (
    "Adadelta Adafactor Adagrad Adam AdamW Adamax Lamb Lion Muon Nadam RMSprop ScheduleFreeAdamW"
)


@pytest.mark.parametrize("name", [name for name in NAMES.split() if hasattr(optimizers, name)])
def test_every_built_in_optimizer(name):
    if (name, BACKEND, keras.version()) == ("Muon", "tensorflow", "3.12.0"):
        pytest.skip("Keras's own Muon cannot take a step there, with or without a callback")
    model = make_model(getattr(optimizers, name)(1e-5))
    fit(model, [QLearningRateScheduler()], epochs=15)
    assert error(model) < 2 * GOOD


def test_mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = make_model()
        fit(model, [QLearningRateScheduler(), Sabotage(5, 1)], epochs=15)
    finally:
        keras.config.set_dtype_policy("float32")
    assert isinstance(model.optimizer, optimizers.LossScaleOptimizer)
    assert error(model) < GOOD


@pytest.mark.skipif(not hasattr(optimizers, "MultiOptimizer"), reason="needs Keras 3.15")
def test_multi_optimizer_keeps_its_ratios():
    slow, fast = optimizers.Adam(1e-6, name="slow"), optimizers.Adam(1e-5, name="fast")
    model = make_model(optimizers.MultiOptimizer(optimizers.OptimizerMap(fast, {".*bias": slow})))
    history = fit(model, [QLearningRateScheduler()])
    assert np.divide(history["learning_rate_fast"], history["learning_rate_slow"]) == pytest.approx(
        10
    )
    assert error(model) < GOOD


def test_frozen_layers_stay_frozen():
    model = make_model()
    model.layers[0].trainable = False
    model.compile(optimizers.Adam(1e-5), "mse")
    frozen = model.layers[0].get_weights()
    fit(model, [QLearningRateScheduler()], epochs=20)
    assert same(frozen, model.layers[0].get_weights())
    assert error(model) < 2 * GOOD


def test_a_model_not_yet_built_survives_a_huge_rate():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
    model.compile(optimizers.SGD(1e4), "mse")
    fit(model, [QLearningRateScheduler()])
    assert error(model) < GOOD
    assert rate(model) == 1e4


def test_nan_in_the_data_is_named_and_ends_the_run():
    model, spoiled = make_model(middle=[keras.layers.BatchNormalization()]), X.copy()
    spoiled[200, 0] = np.nan
    with pytest.warns(RuntimeWarning, match="NaN or infinite values in the data"):
        history = fit(model, [QLearningRateScheduler()], x=spoiled, epochs=50)
    assert len(history["loss"]) <= 5
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_nan_in_the_validation_data_is_named_and_training_goes_on():
    model = make_model()
    with pytest.warns(RuntimeWarning, match="check the validation data"):
        fit(model, [QLearningRateScheduler()], validation_data=(VAL[0], VAL[1] * np.nan))
    assert error(model) < GOOD


@pytest.mark.parametrize(
    ("optimizer", "options", "message"),
    [
        (lambda: optimizers.Adam(optimizers.schedules.CosineDecay(0.1, 10)), {}, "plain number"),
        (lambda: optimizers.Ftrl(), {}, "Ftrl"),
        (lambda: optimizers.SGD(0.0), {}, "above 0"),
        (lambda: optimizers.Adam(), {"monitor": "val_accuracy"}, "not a metric of this model"),
        (lambda: optimizers.Adam(), {"monitor": "val_los"}, "Check the name"),
    ],
)
def test_what_cannot_work_is_refused_with_the_model_untouched(optimizer, options, message):
    model = make_model(optimizer())
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        fit(model, [QLearningRateScheduler(**options)])
    assert same(before, model.get_weights())


@pytest.mark.parametrize(
    "options",
    [
        {"min_lr": -1},
        {"min_lr": np.nan},
        {"min_lr": 2, "max_lr": 1},
        {"mode": "up"},
        {"restore_best_weights": "yes"},
    ],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        QLearningRateScheduler(**options)


class OwnStep(keras.Sequential):
    """Logs raw batch losses and feeds no tracker."""

    def train_step(self, data):
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(data[0]) - data[1]) ** 2)
        gradients = tape.gradient(loss, self.trainable_weights)
        getattr(self, "real", self.optimizer).apply(gradients, self.trainable_weights)
        return {"mse": loss}


@only_tensorflow
def test_a_custom_train_step_is_steered_unless_it_has_its_own_optimizer():
    model = OwnStep([keras.Input((4,)), *make_model().layers])
    model.compile(optimizers.Adam(1e-5))
    fit(model, [QLearningRateScheduler(monitor="mse")], epochs=20, validation_data=None)
    assert error(model) < GOOD
    model.real = optimizers.Adam()
    with pytest.raises(ValueError, match="its own optimizer `real`"):
        fit(model, [QLearningRateScheduler()], validation_data=None)
