"""Whole learning jobs, through the command line."""

import contextlib
import itertools
import signal
import subprocess
import sys
import time

import keras
import numpy as np
import pytest

from keras_qlr import RulePolicy, TablePolicy, learn_policy, load_policy
from keras_qlr.cli.learn import main
from keras_qlr.jobs import learning_job
from keras_qlr.jobs.learning_job import LearningJob
from keras_qlr.jobs.options import JobOptions
from keras_qlr.learning.pools import HAND_WRITTEN
from keras_qlr.tasks import bodies, mix
from keras_qlr.tasks.datasets import draw_data
from keras_qlr.tasks.generator import draw_network
from keras_qlr.tasks.mix import Mix
from keras_qlr.tasks.networks import Network
from keras_qlr.tasks.user_data import AS_GIVEN, make_dataset
from keras_qlr.tasks.user_tasks import UserTasks

from .helpers import X, Y, make_model

COMMAND = [sys.executable, "-m", "keras_qlr.learn"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    np.savetxt(folder / "t.csv", np.hstack([X, Y]), "%.5f", ",", header="a,b,c,d,y", comments="")
    make_model(keras.optimizers.Adam()).save(folder / "m.keras")
    inputs = f"--data {folder}/t.csv --target Y --model {folder}/m.keras"
    return f"{inputs} --epochs 2 --batch-size 48 --rounds 2 --seed 3".split()


def outcome(path):
    """The policy, and the scores of every round, which differ if anything in the job did."""
    policy = load_policy(path)
    return policy, policy.provenance["validation_curve"], policy.provenance["test_loss_ratios"]


@pytest.fixture(scope="module")
def expected(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "p.json"
    assert main([*job, "--out", str(out), "--plot", str(out.with_suffix(".png"))]) == 0
    assert sorted(path.name for path in out.parent.iterdir()) == ["p.json", "p.png"]
    return outcome(out)


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_job_leaves_a_policy_and_resumes_exactly(
    stop, status, job, expected, tmp_path, capsys
):
    out = tmp_path / "p.json"
    arguments = [*job, "--out", str(out)]
    # A test runner started in the background passes on an ignored SIGINT.
    with subprocess.Popen(
        [*COMMAND, *arguments], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_for((tmp_path / "p.json.checkpoint").exists, process)
        process.send_signal(stop)
    assert process.returncode == status
    assert isinstance(load_policy(out), TablePolicy)
    assert main([*arguments, "--seed", "4"]) == 1
    assert main(arguments) == 0
    printed = capsys.readouterr()
    assert "other data or settings" in printed.err
    assert "Resuming after round" in printed.out
    assert outcome(out) == expected


def test_ctrl_c_counts_as_such_when_a_backend_makes_another_error_of_it(
    job, tmp_path, monkeypatch, capsys
):
    def run(_):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        raise SystemError

    monkeypatch.setattr(LearningJob, "run", run)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    assert main([*job, "--out", str(tmp_path / "p.json")]) == 130
    with pytest.raises(KeyboardInterrupt):
        learn_policy(make_model, X, Y)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert "Interrupted" in capsys.readouterr().err


def test_local_workers_give_the_same_policy(job, expected, tmp_path):
    assert main([*job, "--out", str(tmp_path / "p.json"), "--workers", "2"]) == 0
    assert outcome(tmp_path / "p.json") == expected


def test_a_cluster_that_loses_a_worker_gives_the_same_policy(job, expected, tmp_path):
    from distributed import Client

    dask, info = [sys.executable, "-m", "dask"], ["--scheduler-file", str(tmp_path / "s.json")]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = subprocess.Popen([*dask, "scheduler", "--port", "0", *local, *info])
    worker = [*dask, "worker", "--no-nanny", "--nthreads", "1", *local, *info]
    processes = [scheduler, subprocess.Popen(worker), subprocess.Popen(worker)]
    try:
        with Client(scheduler_file=info[1], timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            out = ["--out", str(tmp_path / "p.json"), "--scheduler", client.scheduler.address]
            processes.append(learner := subprocess.Popen([*COMMAND, *job, *out]))
            wait_for(lambda: all(client.processing().values()), learner)
        processes[1].kill()
        assert learner.wait(300) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert outcome(tmp_path / "p.json") == expected


def test_the_built_in_mix_gives_a_table_that_beats_a_constant_rate(capsys, monkeypatch):
    monkeypatch.setattr(mix, "draw_network", lambda *_: Network(most_steps=300))  # A quick one.
    policy = LearningJob(Mix(2), JobOptions(rounds=1)).run()
    ratios = policy.provenance["test_loss_ratios"]
    assert isinstance(policy, TablePolicy)
    assert ratios["learned policy"] < ratios["constant rate"]
    assert "shipped default" in capsys.readouterr().out


def test_rules_are_learned_from_python():
    policy = learn_policy(make_model, X, Y, method="ce", rounds=1, epochs=3, only_if_better=False)
    assert isinstance(policy, RulePolicy)
    assert set(map(str, policy.rules)) <= set(
        map(str, (*HAND_WRITTEN, *load_policy("rules").rules))
    )
    ratios = policy.provenance["test_loss_ratios"]
    assert ratios["learned policy"] < ratios["constant rate"]


def test_a_policy_for_early_stopping_learns_on_runs_that_stop():
    stopper = keras.callbacks.EarlyStopping(min_delta=1, patience=1)
    options = {"rounds": 1, "epochs": 10**6, "early_stopping": stopper, "only_if_better": False}
    policy = learn_policy(make_model, X, Y, **options)
    cooling = "envelope.cooling_depth"
    assert policy.settings[cooling] != load_policy().settings[cooling]


def test_the_rows_of_the_final_scores_play_no_other_part():
    numbered = np.arange(256, dtype="float32")[:, None]
    source = UserTasks([make_dataset("data", X, numbered, AS_GIVEN)], make_model)
    held = set(source.task("test", 0, 0).test[1].ravel())
    for split, index in itertools.product(("learn", "validation", "test"), range(5)):
        task = source.task(split, 0, index)
        train, validation, test = (
            set(r[1].ravel()) for r in (task.train, task.validation, task.test)
        )
        assert not train & validation and not (train | validation) & (test | held)
        assert test == held if split == "test" else not test & held


def test_a_worse_policy_is_not_passed_off_as_an_improvement(monkeypatch, capsys):
    ruinous = RulePolicy((), {"opening.fresh": 1e-6})
    monkeypatch.setattr(learning_job.TableLearner, "round", lambda *_: [ruinous])
    assert learn_policy(make_model, X, Y, rounds=1, epochs=3) == load_policy("default")
    assert "no clear gain" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("validation", "test", "kept"),
    [
        (0.1, [0.1, 0.2, 0.1, 0.15], True),
        (-0.1, [0.1, 0.2, 0.1, 0.15], False),
        (0.1, [0.3, 0.2, -0.1, 0.03], False),  # Ahead by more than a standard error.
    ],
)
def test_a_learned_policy_needs_clear_gains_on_validation_and_test_tasks(
    validation, test, kept, monkeypatch
):
    def scores(job, function, split, purpose):
        return [np.array([-gain, 0, 1]) for gain in test] if split == "test" else [[validation, 0]]

    learned = RulePolicy(())
    monkeypatch.setattr(learning_job.TableLearner, "round", lambda *_: [learned])
    monkeypatch.setattr(LearningJob, "_map", scores)
    policy = learn_policy(None, X, Y, rounds=1, verbose=0)
    assert policy == (learned if kept else load_policy())


@pytest.mark.parametrize("held_out", [False, True])
def test_every_network_of_the_mix_has_finite_data(held_out):
    for seed in range(Mix().cycle):
        net = draw_network(seed, held_out)
        x, y = draw_data(net, 300, held_out, np.random.default_rng(seed))
        assert len(x) == len(y) == 300
        assert np.isfinite(x).all() and len(np.unique(y)) > 1


def test_the_mix_has_no_repeats_and_validates_on_families_that_learning_never_sees():
    learned, held_out = ({draw_network(n, side) for n in range(200)} for side in (False, True))
    assert len(learned) == 200
    assert not {net.family for net in learned} & {net.family for net in held_out}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out no/such/p.json", "cannot write no/such/p.json"),
        ("--out p.json --rounds 0", "rounds must be at least 1"),
        ("--out p.json --data absent.csv", "absent.csv: no such file"),
        ("--out p.json --data pima --patience 0", "--patience must be at least 1"),
        ("--out p.json --target y", "--target needs --data"),
        ("--out p.json --data ionosphere --model lambda.keras", "safe mode"),
        ("--out p.json --data ionosphere --model narrow.keras", "does not take inputs"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_model(middle=[keras.layers.Lambda(lambda x: x)]).save("lambda.keras")
    make_model().save("narrow.keras")
    assert main(arguments.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "p.json").exists()


@pytest.mark.parametrize("command", ["keras_qlr.learn --help", "keras_qlr.explain default"])
def test_the_command_lines_start_without_keras(command):
    arguments = [sys.executable, "-X", "importtime", "-m", *command.split()]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert not {"keras", "sklearn"} & {line.split()[-1] for line in imports.splitlines()}


@pytest.mark.parametrize("stride", [1, 2])
def test_the_mixs_quick_convolution_is_kerass(stride):
    images = np.random.default_rng(0).normal(size=(2, 10, 10, 3)).astype("float32")
    quick, usual = (
        kind(4, 3, stride, "same", kernel_initializer=keras.initializers.GlorotUniform(0))(images)
        for kind in (bodies._Conv2D, keras.layers.Conv2D)
    )
    np.testing.assert_allclose(*map(keras.ops.convert_to_numpy, (quick, usual)), atol=1e-5)
