import copy
import itertools

import keras
import numpy as np
import pytest

from keras_qlr import CEPolicySearch, QLearningRateScheduler, Rule, load_policy
from keras_qlr.callbacks.search_on_copies import SearchOnCopies
from keras_qlr.jobs import model_search
from keras_qlr.learning.pools import HAND_WRITTEN
from keras_qlr.reports.findings import Comparison
from keras_qlr.tasks.resplit import resplit_tasks, with_class_weights

from .helpers import BACKEND, GOOD, VAL, X, Y, error, fit, make_model, only_tensorflow, rate, same

optimizers = keras.optimizers
POOL = (*HAND_WRITTEN, *load_policy("rules").rules)
compiling = pytest.mark.skipif(BACKEND == "torch", reason="torch has only plain runs")


@pytest.fixture
def short(monkeypatch):
    monkeypatch.setattr(model_search, "_GENERATIONS", 3)
    monkeypatch.setattr(model_search, "_TASKS_A_HEAT", 3)
    for name in ("_PRUNING_TASKS", "_CONFIRMING_TASKS"):
        monkeypatch.setattr(model_search, name, 16)


@pytest.fixture
def tiny(monkeypatch):
    """A search so small that it runs to its end, and no test passes by its timing out."""
    for name in ("_GENERATIONS", "_TASKS_A_HEAT", "_PRUNING_TASKS"):
        monkeypatch.setattr(model_search, name, 1)
    monkeypatch.setattr(model_search, "_CANDIDATES", 6)
    monkeypatch.setattr(model_search, "_CONFIRMING_TASKS", 3)
    monkeypatch.setattr(model_search, "_SIZES", {})


def finished(search):
    return len(search.history) == 1 and "comparison" in search.best_rules.provenance


@compiling
def test_the_fit_follows_the_winner_from_untouched_weights(short, tmp_path, capsys):
    model, search = make_model(), CEPolicySearch(X, Y, validation_data=VAL, max_seconds=600)
    history = fit(model, [search], epochs=4)
    assert "Generation 3" in capsys.readouterr().out
    assert [len(line["slot_probabilities"]) for line in search.history] == [10] * 3
    assert search.history[-1]["trials"] > 1000
    assert set(map(str, search.best_rules.rules)) <= set(map(str, POOL))
    assert rate(model) == pytest.approx(1e-5)

    search.best_policy.save(tmp_path / "rules.json")
    assert fit(make_model(), [QLearningRateScheduler(tmp_path / "rules.json")], epochs=4) == history
    again = copy.deepcopy(search)
    assert fit(make_model(), [again], epochs=4) == history
    assert again.history == search.history


@compiling
def test_the_default_stays_when_no_rules_beat_it(short):
    import tensorflow as tf

    def nested(x, y):
        return tf.data.Dataset.from_tensor_slices(({"a": x[:, :2], "b": x[:, 2:]}, y)).batch(32)

    inputs = {name: keras.Input((2,), name=name) for name in "ab"}
    model = keras.Model(inputs, make_model()(keras.layers.Concatenate()(list(inputs.values()))))
    model.compile("adam", "mse", metrics=["mae"])
    # Within these bounds every policy is the same, so none can be confirmed.
    options = {"min_lr": 0.01, "max_lr": 0.01, "pool": [Rule({"steps": (1, None)}, "x10")]}
    search = CEPolicySearch(nested(X, Y), validation_data=nested(*VAL), **options)
    fit(model, [search], epochs=3, x=nested(X, Y), y=None, validation_data=nested(*VAL))
    assert search.best_policy == load_policy("default")
    assert search.best_rules.rules == ()


@compiling
def test_a_search_with_accumulation_and_early_stopping_and_no_built_model(tiny):
    model = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(1e-5, gradient_accumulation_steps=2), "mse")
    search = CEPolicySearch(X, Y, VAL, max_seconds=600)
    fit(model, [keras.callbacks.EarlyStopping(patience=3), search], epochs=1000)
    assert finished(search)
    assert error(model) < GOOD


def mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        return make_model()
    finally:
        keras.config.set_dtype_policy("float32")


def two_rates():
    if not hasattr(optimizers, "MultiOptimizer"):
        pytest.skip("needs Keras 3.15")
    parts = optimizers.OptimizerMap(optimizers.Adam(1e-5), {".*bias": optimizers.SGD(1e-6)})
    return make_model(optimizers.MultiOptimizer(parts))


def frozen_and_negative():
    model = make_model(middle=[keras.layers.BatchNormalization(trainable=False)])
    optimizer = optimizers.Adam(1e-5, use_ema=True, ema_momentum=0.5)
    model.compile(optimizer, lambda y, p: keras.ops.square(y - p) - 100)
    return model


@pytest.mark.filterwarnings("ignore:keras_qlr. using slower")
@pytest.mark.parametrize("build", [mixed_precision, two_rates, frozen_and_negative])
def test_both_searches_work_where_the_scheduler_does(build, tiny):
    model, search = build(), CEPolicySearch(X, Y, VAL, max_seconds=600)
    fit(model, [search], epochs=8)
    assert finished(search)
    assert error(model) < 2 * GOOD
    model = build()
    fit(model, [CEPolicySearch(trial_epochs=6)], epochs=24, validation_freq=4)
    assert error(model) < 2 * GOOD


@pytest.mark.parametrize("data", [(), (X, Y)], ids=["without-data", "with-data"])
def test_both_searches_refuse_what_the_scheduler_does(data):
    schedule = optimizers.schedules.CosineDecay(0.1, 10)
    with pytest.raises(ValueError, match="plain number"):
        fit(make_model(optimizers.Adam(schedule)), [CEPolicySearch(*data)], epochs=12)
    with pytest.raises(ValueError, match="also sets"):
        fit(make_model(), [CEPolicySearch(*data), keras.callbacks.ReduceLROnPlateau()], epochs=12)


@compiling
def test_ctrl_c_keeps_the_search_so_far_and_the_model_untouched(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SearchOnCopies, "_say", interrupt)
    model, search = make_model(), CEPolicySearch(X, Y, pool="random")
    before = model.get_weights()
    with pytest.raises(KeyboardInterrupt):
        fit(model, [search], epochs=3)
    assert len(search.history) == 1
    assert search.best_rules is not None
    assert search.best_policy == load_policy("default")  # Nothing has been confirmed.
    assert same(before, model.get_weights())
    assert rate(model) == pytest.approx(1e-5)


@pytest.mark.skipif(BACKEND == "jax", reason="what JAX's fit can run, the engine compiles")
def test_a_model_that_does_not_compile_is_searched_by_plain_runs(tiny):
    def loss(y, prediction):
        if BACKEND == "tensorflow":
            import tensorflow as tf

            y = tf.ensure_shape(tf.numpy_function(np.copy, [y], y.dtype), y.shape)
        return keras.ops.square(y - prediction)

    model, search = make_model(loss=loss), CEPolicySearch(X, Y, VAL, max_seconds=600)
    with pytest.warns(RuntimeWarning, match="slower plain runs"):
        fit(model, [search])
    assert finished(search)
    assert error(model) < GOOD


def test_without_data_the_model_ends_as_its_best_trial(tmp_path):
    model, search = make_model(), CEPolicySearch(trial_epochs=4)
    initial, starts = model.get_weights(), []
    spy = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: starts.append(model.get_weights())
    )
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "m.keras", save_best_only=True)
    history = fit(model, [spy, saver, search], epochs=28)
    assert [same(initial, weights) for weights in starts] == [True, False, False, False] * 7
    assert history["trial"] == [float(epoch // 4) for epoch in range(28)]
    assert error(model) == pytest.approx(min(history["val_loss"]), rel=1e-3)
    assert min(history["val_loss"]) == saver.best
    assert len(search.history) == 2
    replay = fit(make_model(), [QLearningRateScheduler(search.best_policy)], epochs=4)
    assert min(replay["val_loss"]) == pytest.approx(saver.best)


def test_without_data_early_stopping_ends_on_the_best_trial():
    model = make_model()
    with pytest.warns(RuntimeWarning, match="patience"):
        history = fit(
            model, [keras.callbacks.EarlyStopping(patience=2), CEPolicySearch()], epochs=48
        )
    assert len(history["loss"]) < 48
    assert error(model) == pytest.approx(min(history["val_loss"]), rel=1e-3)


def test_too_few_epochs_are_refused_before_training():
    model = make_model()
    before = model.get_weights()
    with pytest.raises(ValueError, match="needs epochs=12 or more, got 5"):
        fit(model, [CEPolicySearch()], epochs=5)
    assert same(before, model.get_weights())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X, "y": Y[:9]}, "equally many rows"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": iter([(X, Y)])}, "finite tf.data.Dataset"),
        ({"validation_data": VAL}, "without x"),
        ({"pool": "best"}, "pool must be"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        CEPolicySearch(**arguments)


@only_tensorflow
def test_an_endless_dataset_is_refused():
    import tensorflow as tf

    with pytest.raises(ValueError, match="finite"):
        CEPolicySearch(tf.data.Dataset.from_tensors((X, Y)).repeat())


@pytest.mark.parametrize(
    ("gaps", "wins"),
    [
        ([-0.1, -0.12, -0.08], True),
        ([-0.5, 0.4, -0.1], False),
        ([-0.1, -0.1], False),
        ([0.1] * 3, False),
    ],
    ids=["clear", "noisy", "too-few", "worse"],
)
def test_rules_win_only_if_they_are_ahead_beyond_the_noise(gaps, wins):
    search = model_search.ModelSearch(None, load_policy("default"), None, None, 2, np.inf)
    search.rules = load_policy("rules")
    scores = np.column_stack([np.zeros(len(gaps)), gaps])
    search.confirm(model_search.Outcomes(np.exp(scores), scores))
    assert (search.winner is search.rules) == wins


@pytest.mark.parametrize("validated", [0, 40, 2500])
def test_a_task_is_scored_on_rows_that_it_neither_trains_nor_validates_on(validated):
    numbers = np.arange(100 + validated)
    train, held = ((part, part) for part in np.split(numbers, [100]))
    tasks = resplit_tasks(None, train, held if validated else None, 8, 1, np.random.default_rng(0))
    tested = set()
    for task in itertools.islice(tasks, 3):
        parts = [rows[0] for rows in (task.train, task.validation, task.test)]
        assert sorted(np.concatenate(parts)) == list(numbers)
        tested.add(frozenset(parts[2]))
    assert len(tested) == 3


def test_the_printed_interval_covers_one_more_run():
    runs = np.random.default_rng(0).normal(size=(2000, 6))
    found = [Comparison.of("loss", np.zeros(5), row[:5]) for row in runs]
    covered = [c.low <= row[5] <= c.high for c, row in zip(found, runs, strict=True)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def classifier():
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


@pytest.mark.filterwarnings("ignore:keras_qlr. using slower")
def test_a_search_goes_by_the_monitor_and_weights_classes_as_the_fit_does(
    tiny, monkeypatch, capsys
):
    tasks, episode = [], model_search.Episode
    monkeypatch.setattr(model_search, "Episode", lambda *a: tasks.append(a[1]) or episode(*a))
    rare = (Y > 1.5).astype("float32")
    search = CEPolicySearch(X, rare, monitor="val_auc", max_seconds=600)
    options = {"y": rare, "validation_data": None, "validation_split": 0.25}
    fit(classifier(), [search], epochs=6, class_weight={0: 1, 1: 7}, **options)
    for _, y, weights in (tasks[0].train, tasks[0].test):
        assert weights.tolist() == (1 + 6 * y[:, 0]).tolist()
    assert len(tasks[0].validation) == 2
    comparison = search.best_rules.provenance["comparison"]
    assert 0.8 < comparison["default"] <= 1 and 0.8 < search.history[0]["elite"] <= 1
    assert f"val_auc was {comparison['found']:.4g}" in capsys.readouterr().out


def test_a_search_without_the_fits_sample_weights_is_refused():
    with pytest.raises(ValueError, match="same `sample_weight`"):
        fit(make_model(), [CEPolicySearch(X, Y)], sample_weight=np.ones(len(X)))


@pytest.mark.parametrize("labels", [[2, 0, 1], [[2], [0], [1]], np.eye(3)[[2, 0, 1]]])
def test_class_weights_fit_every_form_of_label(labels):
    assert with_class_weights((X[:3], np.array(labels)), {0: 3, 2: 5})[2].tolist() == [5, 3, 1]


def test_the_search_without_data_speaks_in_the_monitors_direction(capsys):
    rare, search = (Y > 1).astype("float32"), CEPolicySearch(monitor="val_auc")
    history = fit(classifier(), [search], epochs=12, y=rare, validation_data=(X, rare))
    assert f"best {max(history['val_auc']):.4g}" in capsys.readouterr().out.splitlines()[-1]


@compiling
def test_a_search_that_runs_out_of_time_leaves_the_default(capsys):
    model, search = make_model(), CEPolicySearch(X, Y, VAL, max_seconds=1e-3)
    fit(model, [search])
    assert search.best_policy == load_policy("default")
    assert "no time to confirm" in capsys.readouterr().out
    assert error(model) < GOOD
