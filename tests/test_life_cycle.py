"""The callback among other callbacks, across fits, and inside wrappers."""

import copy
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import pandas as pd
import pytest
from keras import callbacks

from keras_qlr import QLearningRateScheduler, RulePolicy

from .helpers import (
    BACKEND,
    GOOD,
    VAL,
    Sabotage,
    X,
    Y,
    error,
    fit,
    make_model,
    only_tensorflow,
    rate,
    same,
)


@pytest.mark.parametrize("place", [0, 4])
def test_neighbours_see_only_scores_that_the_weights_earned(place, tmp_path):
    model, path = make_model(), tmp_path / "best.weights.h5"
    stopper = callbacks.EarlyStopping(patience=6)
    saver = callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True)
    earned = []
    judge = callbacks.LambdaCallback(on_epoch_end=lambda *_: earned.append(error(model)))
    others = [stopper, saver, callbacks.CSVLogger(tmp_path / "log.csv"), judge]
    others.insert(place, QLearningRateScheduler())
    history = fit(model, [*others, Sabotage(0, 7), Sabotage(4, 7)], epochs=12)

    assert history["val_loss"] == pytest.approx(earned, rel=1e-3)
    model.load_weights(path)
    assert stopper.best == saver.best == pytest.approx(error(model), rel=1e-3)
    logged = pd.read_csv(tmp_path / "log.csv")["learning_rate"]
    assert list(logged) == pytest.approx(history["learning_rate"])


@pytest.mark.parametrize("monitor", ["val_loss", "loss"])
def test_a_run_that_stops_early_cools_down_first(monitor):
    model, stopper = make_model(), callbacks.EarlyStopping(monitor, min_delta=0.01, patience=5)
    validation = VAL if monitor == "val_loss" else None
    keep = QLearningRateScheduler(RulePolicy(()), restore_best_weights=True)
    history = fit(model, [stopper, keep], epochs=1000, validation_data=validation)
    assert history["learning_rate"][-1] < 0.25 * max(history["learning_rate"])
    assert error(model) < GOOD
    if validation:
        assert error(model) == pytest.approx(min(history["val_loss"]), rel=1e-3)


def test_terminate_on_nan_wins_and_leaves_good_weights():
    model = make_model()
    history = fit(model, [callbacks.TerminateOnNaN(), QLearningRateScheduler(), Sabotage(5, 2)])
    assert len(history["loss"]) == 6
    assert error(model) < 3 * GOOD


@only_tensorflow
def test_tensorboard_shows_the_rates_that_were_used(tmp_path):
    import tensorflow as tf

    history = fit(
        make_model(), [QLearningRateScheduler(), callbacks.TensorBoard(tmp_path)], epochs=4
    )
    events = tf.compat.v1.train.summary_iterator(str(next((tmp_path / "train").glob("events*"))))
    values = [v for event in events for v in event.summary.value if v.tag == "epoch_learning_rate"]
    assert [float(tf.make_ndarray(v.tensor)) for v in values] == pytest.approx(
        history["learning_rate"]
    )


@pytest.mark.parametrize(
    "rival",
    [callbacks.ReduceLROnPlateau(), callbacks.LearningRateScheduler(abs), QLearningRateScheduler()],
)
def test_a_second_scheduler_is_refused(rival):
    with pytest.raises(ValueError, match="also sets the learning rate"):
        fit(make_model(), [rival, QLearningRateScheduler()])


def test_a_callback_that_cannot_see_its_neighbours_says_so():
    class Wrapper(callbacks.Callback):
        def set_model(self, model):
            inner.set_model(model)

        def on_train_begin(self, logs=None):
            inner.set_params(self.params)
            inner.on_train_begin()

    inner = QLearningRateScheduler()
    with pytest.warns(RuntimeWarning, match="cannot see the other callbacks"):
        fit(make_model(), [Wrapper()], epochs=1)


def test_an_unknown_rate_writer_is_noticed_and_overruled():
    model = make_model()
    writer = callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: model.optimizer.learning_rate.assign(1e-7)
    )
    with pytest.warns(RuntimeWarning, match="Another callback"):
        fit(model, [QLearningRateScheduler(), writer])
    assert error(model) < GOOD


def test_reuse_copies_and_the_bare_form_all_give_the_same_run():
    callback = QLearningRateScheduler(verbose=1)
    size = len(pickle.dumps(callback))
    first = fit(make_model(), [callback], epochs=4)
    assert copy.deepcopy(callback).model is None
    assert len(pickle.dumps(callback)) < 2 * size + 10_000
    for again in (callback, [pickle.loads(pickle.dumps(callback))]):
        assert fit(make_model(), again, epochs=4) == first


@pytest.mark.parametrize("start", [1e-5, 1e-2])
@pytest.mark.parametrize("validation", [VAL, None], ids=["validated", "unvalidated"])
def test_a_loop_of_one_epoch_fits_trains_no_worse_than_without(start, validation):
    plain, steered = (make_model(keras.optimizers.Adam(start)) for _ in range(2))
    fit(plain, [], epochs=15)
    for _ in range(15):
        fit(steered, [QLearningRateScheduler()], epochs=1, validation_data=validation)
    assert error(steered) < min(1.1 * error(plain), GOOD)
    assert rate(steered) == pytest.approx(start)


def test_initial_epoch_continues_the_schedule():
    whole, parts = make_model(), make_model()
    expected = fit(whole, [QLearningRateScheduler()])
    stop = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: setattr(parts, "stop_training", epoch == 0)
    )
    fit(parts, [QLearningRateScheduler(), stop])
    assert fit(parts, [QLearningRateScheduler()], initial_epoch=10) == {}
    rest = fit(parts, [QLearningRateScheduler()], initial_epoch=1)
    assert rest["learning_rate"] == expected["learning_rate"][1:]


def test_an_interrupted_fit_does_not_lose_the_users_rate():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = make_model()
    with pytest.raises(KeyboardInterrupt):
        fit(model, [QLearningRateScheduler(), callbacks.LambdaCallback(on_epoch_end=interrupt)])
    fit(model, [QLearningRateScheduler()], epochs=2)
    assert rate(model) == pytest.approx(1e-5)


def run_script(script, *args):
    prelude = "import sys, keras\nfrom keras_qlr import *\nfrom tests.helpers import *\n"
    return subprocess.run(
        [sys.executable, "-c", script.replace("IMPORTS", prelude), *args], timeout=200
    ).returncode


def test_a_killed_run_resumes_and_ends_as_an_uninterrupted_one(tmp_path):
    killed = """IMPORTS
import os, signal
def kill(epoch, logs):
    if epoch == 5:
        os.kill(os.getpid(), signal.SIGKILL)
killer = keras.callbacks.LambdaCallback(on_epoch_end=kill)
fit(make_model(), [killer, keras.callbacks.BackupAndRestore(sys.argv[1]), QLearningRateScheduler()])
"""
    assert run_script(killed, tmp_path / "backup") == -9
    whole, resumed = make_model(), make_model()
    first, second = QLearningRateScheduler(), QLearningRateScheduler()
    fit(whole, [first])
    history = fit(resumed, [callbacks.BackupAndRestore(tmp_path / "backup"), second])
    assert len(history["loss"]) == 5
    assert second.decisions == first.decisions
    assert same(whole.get_weights(), resumed.get_weights())
    assert rate(resumed) == pytest.approx(1e-5)
    assert not (tmp_path / "backup").exists()


@only_tensorflow
def test_mirrored_strategy_keeps_its_replicas_together():
    mirrored = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
IMPORTS
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    model = make_model()
fit(model, [QLearningRateScheduler(), Sabotage(4, 1)], epochs=12)
assert error(model) < GOOD
fit(model, [CEPolicySearch(X, Y, VAL, max_seconds=1)], epochs=2)
assert error(model) < GOOD
for variable in (*model.weights, model.optimizer.learning_rate):
    first, second = strategy.experimental_local_results(variable.value)
    assert same([first.numpy()], [second.numpy()])
"""
    assert run_script(mirrored) == 0


JOIN = {
    "jax": """
import jax, keras
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
""",
    "torch": """
import torch
torch.distributed.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=2)
""",
}


@pytest.mark.skipif(BACKEND not in JOIN, reason="Keras has no multi-worker fit on TensorFlow")
@pytest.mark.parametrize("thinning", [1, 2] if BACKEND == "torch" else [1])
def test_two_processes_with_different_rows_take_the_same_actions(thinning, tmp_path):
    script = f"""
import sys
rank, address = int(sys.argv[1]), sys.argv[2]
{JOIN[BACKEND]}
IMPORTS
model, callback = make_model(), QLearningRateScheduler()
stride = 2 * {thinning} ** rank  # On torch, the processes' batches may differ in size.
options = {{"x": X[rank::stride], "y": Y[rank::stride], "batch_size": 32 // stride}}
options["validation_batch_size"] = 16  # Keras hangs unless all take as many steps.
fit(model, [callback], **options)
assert error(model) < GOOD
open(sys.argv[3] + f"/{{rank}}", "w").write(repr((callback.decisions, model.get_weights())))
with pytest.raises(ValueError, match="several processes"):
    fit(model, [CEPolicySearch(X, Y)], **options)
"""
    run_in_two_processes(script, tmp_path)


def run_in_two_processes(script, tmp_path):
    """Both must succeed, and write the same to the file of their rank."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with ThreadPoolExecutor(2) as pool:
        codes = pool.map(lambda rank: run_script(script, rank, address, tmp_path), "01")
    assert list(codes) == [0, 0]
    assert (tmp_path / "0").read_text() == (tmp_path / "1").read_text()


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX has ModelParallel")
def test_a_model_that_is_split_over_two_processes_is_saved_and_undone(tmp_path):
    layout = (
        """ModelParallel(layout_map=layouts, batch_dim_name="batch", auto_shard_dataset=False)"""
    )
    join = JOIN["jax"].replace("DataParallel(auto_shard_dataset=False)", layout)
    mesh = """
mesh = keras.distribution.DeviceMesh((1, 2), ["batch", "model"], keras.distribution.list_devices())
layouts = keras.distribution.LayoutMap(mesh)
layouts[".*dense/kernel"], layouts[".*dense/bias"] = (None, "model"), ("model",)
layouts[".*dense_1/kernel"] = ("model", None)
keras.distribution.set"""
    script = f"""
import sys
rank, address = int(sys.argv[1]), sys.argv[2]
{join.replace("keras.distribution.set", mesh)}
IMPORTS
model, callback = make_model(), QLearningRateScheduler()
history = fit(model, [callback, Sabotage(4, 0)], epochs=14)
assert model.weights[0].value.addressable_data(0).shape == (4, 8)
assert history["undone"][4] and history["val_loss"][-1] < GOOD
open(sys.argv[3] + f"/{{rank}}", "w").write(repr(callback.decisions))
"""
    run_in_two_processes(script, tmp_path)


@only_tensorflow
def test_keras_tuner(tmp_path):
    import keras_tuner

    def build(hp):
        return make_model(keras.optimizers.Adam(hp.Choice("rate", [1e-6, 1.0])))

    tuner = keras_tuner.GridSearch(build, "val_loss", directory=tmp_path)
    tuner.search(
        X, Y, epochs=10, validation_data=VAL, callbacks=[QLearningRateScheduler()], verbose=0
    )
    assert [trial.score < GOOD for trial in tuner.oracle.get_best_trials(2)] == [True, True]


@only_tensorflow
def test_scikit_learn_wrapper():
    from sklearn.model_selection import cross_val_score

    wrapper = keras.wrappers.SKLearnRegressor(lambda X, y: make_model())
    params = {"epochs": 20, "verbose": 0, "callbacks": [QLearningRateScheduler()]}
    assert cross_val_score(wrapper, X, Y, cv=2, params=params).min() > 0.85
