"""The logs hold what was measured, and the callback keeps Keras's other contracts."""

import os

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import callbacks, layers, optimizers

from keras_qlr import CEPolicySearch, QLearningRateScheduler, Rule, RulePolicy, learn_policy
from keras_qlr.callbacks.directions import direction_of
from keras_qlr.jobs.learning_job import LearningJob
from keras_qlr.model.kernels import probe_of
from keras_qlr.model.profile import profile_of
from keras_qlr.model.variables import read_values, to_numpy, write_values

from .helpers import GOOD, VAL, Charge, Sabotage, Spy, X, Y, error, fit, make_model, rate, same

KEEP = RulePolicy(())


def kappa(y, prediction):
    return -keras.ops.abs(y - prediction)


def test_an_outlier_stays_in_the_mean(tmp_path, capsys):
    y = Y.copy()
    y[100] = 25_600
    listed = [callbacks.CSVLogger(tmp_path / "log.csv"), QLearningRateScheduler()]
    history = fit(make_model(loss="mae"), listed, 6, y=y, verbose=2)
    assert history["loss"] == pytest.approx([100.5] * 6, abs=1)
    logged = pd.read_csv(tmp_path / "log.csv")
    assert list(logged["loss"]) == pytest.approx(history["loss"])
    assert list(logged["undone"]) == history["undone"] == [0] * 6
    assert capsys.readouterr().out.count(" loss: 100.") >= 5


def test_an_undone_epoch_keeps_its_scores_and_its_checkpoint_has_its_weights(tmp_path):
    model, path = make_model(), str(tmp_path / "{epoch}.weights.h5")
    saver = callbacks.ModelCheckpoint(path, save_weights_only=True)
    history = fit(model, [saver, QLearningRateScheduler(), Sabotage(4, 7, 30)])
    assert history["undone"][4] and history["val_loss"][4] > 1000 > history["val_loss"][5]
    model.load_weights(path.format(epoch=5))
    assert error(model) == pytest.approx(history["val_loss"][4], rel=1e-3)


@pytest.mark.parametrize("monitor", ["val_kappa", "kappa"])
@pytest.mark.parametrize("spoil", [[], [Sabotage(0, 0)]], ids=["hot", "nan"])
def test_an_undone_first_epoch_does_not_stay_the_best(monitor, spoil, tmp_path):
    model, path = make_model(optimizers.Adam(1.0), metrics=[kappa]), tmp_path / "m.weights.h5"
    stopper = callbacks.EarlyStopping(monitor, mode="max", patience=20, restore_best_weights=True)
    saver = callbacks.ModelCheckpoint(path, monitor, 0, True, True, "max")
    history = fit(model, [stopper, saver, QLearningRateScheduler(), *spoil], 80, batch_size=256)
    assert stopper.best == saver.best == np.nanmax(history[monitor])
    assert error(model) < 1.5 * GOOD
    model.load_weights(path)
    assert error(model) < 1.5 * GOOD


@pytest.mark.parametrize(
    "options",
    [
        {"start_from_epoch": 15},
        {"baseline": 1e-4},
        {"monitor": "val_kappa", "mode": "max", "min_delta": 0.05},
    ],
    ids=["start", "baseline", "own monitor"],
)
def test_the_rate_cools_only_as_early_stopping_really_counts(options):
    def note(*_):
        run = callback._driver._run.controller
        seen.append((run.patience.waited[0], run.patience.spent[0], run.envelope.cooling[0]))
        expected.append((stopper.wait, bool(stopper.stopped_epoch)))

    stopper = callbacks.EarlyStopping(**{"patience": 4, "min_delta": 0.02} | options)
    callback, seen, expected = QLearningRateScheduler(), [], []
    fit(
        make_model(metrics=[kappa]),
        [stopper, callback, callbacks.LambdaCallback(on_epoch_end=note)],
        200,
    )
    assert [line[:2] for line in seen] == expected
    assert [line[2] for line in seen[: stopper.start_from_epoch + 1]] == [1] * (
        stopper.start_from_epoch + 1
    )


class Interrupt(callbacks.Callback):
    def __init__(self, epoch, batch):
        super().__init__()
        self.when = (epoch, batch)

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == self.when:
            raise KeyboardInterrupt


def interrupted(build, folder, when, *others, epochs=10, **options):
    """A fit that is cut short and resumed. Returns its model and its callback."""
    with pytest.raises(KeyboardInterrupt):
        listed = [callbacks.BackupAndRestore(folder, **options), QLearningRateScheduler()]
        fit(build(), [*listed, *others, Interrupt(*when)], epochs)
    model, callback = build(), QLearningRateScheduler()
    fit(model, [callbacks.BackupAndRestore(folder, **options), callback], epochs)
    return model, callback


def test_a_backup_made_before_an_undo_resumes_with_the_undo(tmp_path):
    whole = make_model()
    fit(whole, [QLearningRateScheduler(), Sabotage(3, 7, 30)])
    resumed, _ = interrupted(make_model, tmp_path / "b", (4, 1), Sabotage(3, 7, 30))
    assert same(whole.get_weights(), resumed.get_weights())


def test_a_backup_of_bfloat16_weights_resumes(tmp_path):
    def build():
        return make_model(middle=[layers.Dense(16, dtype="bfloat16")])

    model, _ = interrupted(build, tmp_path / "b", (4, 1))
    assert error(model) < GOOD


@pytest.mark.parametrize(("every", "when"), [(3, (0, 7)), (3, (4, 7)), (30, (7, 0))])
def test_a_backup_by_batches_keeps_the_users_rate(every, when, tmp_path):
    model, callback = interrupted(make_model, tmp_path / "b", when, save_freq=every)
    assert rate(model) == pytest.approx(1e-5)
    assert {d["step"] for d in callback.decisions if d["cause"] == "calibration"} <= {1, 2}
    assert callback.decisions[0]["step"] == 1
    assert error(model) < GOOD


def test_a_backup_does_not_grow_with_the_epochs(tmp_path):
    def note(*_):
        sizes.append(max(path.stat().st_size for path in tmp_path.glob("b/*.npz")))

    sizes, listed = [], [callbacks.BackupAndRestore(tmp_path / "b"), QLearningRateScheduler()]
    fit(make_model(), [*listed, callbacks.LambdaCallback(on_epoch_end=note)], 40, batch_size=256)
    assert max(sizes) < min(sizes) + 1000 < 50_000


def test_paths_that_start_at_home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model, callback = interrupted(make_model, "~/b", (4, 1))
    assert callback.decisions[0]["step"] == 1 and rate(model) == pytest.approx(1e-5)
    monkeypatch.setattr(LearningJob, "_map", lambda job, *_: [np.zeros(4)] * 4)
    monkeypatch.setattr(LearningJob, "_scores", lambda job, _, rivals: np.zeros((4, len(rivals))))
    monkeypatch.setattr(LearningJob, "score", lambda job, rivals: np.zeros(len(rivals)))
    learn_policy(None, X, Y, method="ce", rounds=1, out="~/p.json", verbose=0)
    assert os.listdir(tmp_path / "home") == ["p.json"]


def test_a_search_without_data_keeps_its_logs_and_starts_no_trial_from_averages():
    def note(batch, logs):
        if batch == 0:
            starts.append(spy.model.get_weights())

    model, starts = make_model(optimizers.Adam(use_ema=True, ema_momentum=0.5)), []
    initial, spy = model.get_weights(), callbacks.LambdaCallback(on_train_batch_begin=note)
    judge = Spy()
    history = fit(
        model, [callbacks.SwapEMAWeights(True), CEPolicySearch(trial_epochs=4), spy, judge], 16
    )
    assert [same(initial, weights) for weights in starts] == [True, False, False, False] * 4
    assert history["val_loss"] == judge.val_losses
    assert error(model) == pytest.approx(min(history["val_loss"]), rel=1e-3)


def test_a_callback_list_of_the_users_own_is_steered():
    model = make_model()
    listed = callbacks.CallbackList([QLearningRateScheduler()], add_history=True, model=model)
    assert len(fit(model, listed)["undone"]) == 10
    assert error(model) < GOOD


@pytest.mark.skipif(not hasattr(optimizers, "MultiOptimizer"), reason="needs Keras 3.15")
def test_a_multi_optimizer_whose_map_is_a_function():
    slow, fast = optimizers.Adam(1e-6, name="slow"), optimizers.Adam(1e-5, name="fast")
    model = make_model(optimizers.MultiOptimizer(lambda v: slow if v.name == "bias" else fast))
    fit(model, [QLearningRateScheduler()])
    assert error(model) < GOOD


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("act", ["evaluate", "reset"])
def test_a_callback_that_disturbs_the_metrics_costs_no_decisions(act, every):
    def disturb(batch, logs):
        if batch % every == every - 1:
            model = meddler.model
            model.evaluate(*VAL, 128, verbose=0) if act == "evaluate" else model.reset_metrics()

    meddler = callbacks.LambdaCallback(
        **{f"on_train_batch_{'end' if act == 'evaluate' else 'begin'}": disturb}
    )
    calm, disturbed, model = QLearningRateScheduler(), QLearningRateScheduler(), make_model()
    fit(make_model(), [calm], 3, batch_size=8)
    fit(model, [meddler, disturbed], 3, batch_size=8)
    assert len(disturbed.decisions) >= len(calm.decisions) - 1
    assert all(d["loss"] is None or 0 < d["loss"] < 5 for d in disturbed.decisions)
    assert error(model) < GOOD


def test_a_metric_has_the_direction_that_keras_or_its_name_gives():
    def error_type_accuracy(y, prediction):
        return y

    def accuracy_loss(y, prediction):
        return y

    model = make_model(
        metrics=[keras.losses.Dice(), error_type_accuracy, accuracy_loss, kappa, "r2_score"]
    )
    names = [name for name in fit(model, [], 1) if name.startswith("val_")]
    assert {name[4:]: direction_of(model, name) for name in names} == {
        "loss": "min",
        "dice": "min",
        "error_type_accuracy": "max",
        "accuracy_loss": "min",
        "kappa": None,
        "r2_score": "max",
    }


@pytest.mark.skipif(not hasattr(optimizers, "ScheduleFreeAdamW"), reason="needs a newer Keras")
def test_an_optimizers_own_warm_up_does_not_mislead_the_opening():
    def opening(steps):
        callback = QLearningRateScheduler(KEEP)
        fit(make_model(optimizers.ScheduleFreeAdamW(warmup_steps=steps)), [callback], 2)
        return callback.decisions[0]["rate"]

    assert opening(50) == pytest.approx(opening(0), rel=0.01)


def test_the_policy_does_not_raise_the_rate_past_an_optimizers_own_cap():
    eager = QLearningRateScheduler(
        RulePolicy([Rule({"warm_up": (1, None)}, "x10")], {"opening.fresh": 0.01})
    )
    fit(make_model(optimizers.Adafactor()), [eager], 12)
    shares = [d["rate"] * d["step"] ** 0.5 for d in eager.decisions]
    assert 0.5 < max(shares) < 1.2


def test_muons_momentum_is_known():
    model = make_model(optimizers.Muon(momentum=0.8))
    assert profile_of(model, probe_of(model)).momentum == 0.8


class BatchSpy(Spy):
    """Also notes the running loss, the trainable weights and their averages after each batch."""

    def __init__(self):
        super().__init__()
        self.trainable, self.losses = [], []

    def note_weights(self, model):
        averages = [v for v in model.optimizer.variables if v.name.endswith("_average")]
        self.trainable += [
            read_values(part) for part in (model.trainable_weights, averages) if part
        ]

    def on_epoch_begin(self, epoch, logs=None):
        self.losses.append(None)

    def on_train_batch_end(self, batch, logs=None):
        self.note_weights(self.model)
        self.losses[-1] = logs["loss"]


@pytest.fixture(scope="module")
def models():
    """Compiled once, each with its initial state."""
    built = {}
    for ema in (False, True):
        optimizer = optimizers.Adam(use_ema=ema, ema_momentum=0.9)
        model = make_model(
            optimizer, middle=[Charge(()), layers.BatchNormalization()], metrics=["mae"]
        )
        optimizer.build(model.trainable_variables)
        built[ema] = model, read_values([*model.weights, *optimizer.variables])
    return built


@pytest.mark.filterwarnings("ignore:keras_qlr")
@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "ema": st.booleans(),
            "start": st.sampled_from([1e-6, 1e-3, 10.0]),
            "policy": st.sampled_from(["default", "loss-only"]),
            "restore": st.sampled_from(["auto", True, False]),
            "data": st.sampled_from(["clean", "outlier", "growing", "nan"]),
            "validation": st.sampled_from([None, 1, 3]),
            "ramp": st.sampled_from([0, 0.5]),
            "epochs": st.integers(1, 8),
            "batch_size": st.sampled_from([32, 256]),
            "stops": st.booleans(),
            "sabotage": st.lists(
                st.tuples(
                    st.integers(0, 7), st.sampled_from([0, 3, 7]), st.sampled_from([np.nan, 3, 30])
                ),
                max_size=2,
            ),
        }
    )
)
def test_whatever_happens_the_record_is_true_and_the_weights_are_sound(models, case):
    model, initial = models[case["ema"]]
    write_values([*model.weights, *model.optimizer.variables], initial)
    model.optimizer.learning_rate = case["start"]
    rows, charge = np.arange(256)[:, None], model.layers[1].weight
    added = {
        "clean": 0,
        "outlier": 1e3 * (rows == 100),
        "growing": rows / 20,
        "nan": np.where(rows == 200, np.nan, 0),
    }
    ramp = callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: charge.assign(case["ramp"] * epoch)
    )
    spy = BatchSpy()
    listed = [ramp, *(Sabotage(*spoil, only_trainable=True) for spoil in case["sabotage"]), spy]
    listed += [callbacks.EarlyStopping("loss", patience=2)] * case["stops"]
    listed.append(QLearningRateScheduler(case["policy"], restore_best_weights=case["restore"]))
    options = {"y": (Y + added[case["data"]]).astype("float32"), "batch_size": case["batch_size"]}
    options |= (
        {"validation_freq": case["validation"]} if case["validation"] else {"validation_data": None}
    )
    spy.note_weights(model)
    history = fit(model, listed, case["epochs"], **options)

    np.testing.assert_allclose(history["loss"], spy.losses, rtol=1e-6)
    np.testing.assert_allclose(history.get("val_loss", []), spy.val_losses, rtol=1e-6)
    assert len(history["undone"]) == len(history["loss"])
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert any(same(read_values(model.trainable_weights), seen) for seen in spy.trainable)
    assert to_numpy(charge) == case["ramp"] * (len(history["loss"]) - 1)
    assert rate(model) == pytest.approx(case["start"])
