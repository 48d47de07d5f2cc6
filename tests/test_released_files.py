"""Files that release 0.1.0 wrote, which every later release must open whole."""

import gzip
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_qlr import QLearningRateScheduler, load_policy
from keras_qlr.cli.learn import main
from keras_qlr.jobs.checkpoint_migrations import migrate
from keras_qlr.jobs.learning_job import LearningJob
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.files import from_json
from keras_qlr.tasks.user_data import AS_GIVEN, make_dataset
from keras_qlr.tasks.user_tasks import UserTasks

from .helpers import X, Y, fit, make_model, rate

RELEASED = Path(__file__).parent / "released"


def released(name):
    path = RELEASED / name
    return path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())


@pytest.mark.parametrize("name", ["default", "loss-only", "rules"])
def test_a_policy_keeps_all_that_it_had_and_gets_the_old_constants(name):
    old = json.loads(released(f"{name}.json"))
    new = json.loads(from_json(json.dumps(old)).to_json())
    assert (old.pop("format_version"), new["format_version"]) == (1, 2)
    speeds = old.pop("opening") or {"fresh": 0, "pretrained": 0}
    assert {key: new[key] for key in old} == old
    assert speeds.items() <= new["settings"]["opening"].items()
    assert new["settings"]["envelope"]["warm_up_share"] == 0.25
    assert new["settings"]["optimizer"]["lion_pace"] == 0.2


def test_a_backup_resumes_as_it_did_in_the_release(tmp_path):
    shutil.copytree(RELEASED / "backup", tmp_path / "backup")
    model, callback = make_model(), QLearningRateScheduler(load_policy(RELEASED / "rules.json"))
    history = fit(model, [keras.callbacks.BackupAndRestore(tmp_path / "backup"), callback])
    for name, values in json.loads(released("backup-resumed.json")).items():
        assert history[name] == pytest.approx(values, rel=1e-3)
    assert callback.decisions[0]["cause"] == "calibration"
    assert rate(model) == pytest.approx(1e-5)


@pytest.mark.parametrize("method", ["q", "ce"])
def test_a_learn_checkpoint_is_taken_up_whole(method, tmp_path, monkeypatch, capsys):
    def first_round(job, learner, leaderboard):
        resume(job, learner, leaderboard)
        found.update(learner.state() | leaderboard.state())
        raise KeyboardInterrupt

    path, found, resume = tmp_path / "p.json.checkpoint", {}, LearningJob._resume
    path.write_bytes(released(f"learn-{method}.json.checkpoint"))
    monkeypatch.setattr(LearningJob, "_resume", first_round)
    main(
        f"--data ionosphere --epochs 2 --rounds 2 --method {method} --out {tmp_path}/p.json".split()
    )
    assert "Resuming after round 1" in capsys.readouterr().out
    names = migrate({"format_version": 1}, {})[1]["signal_names"]
    columns = [list(SIGNALS).index(name) for name in names]
    with np.load(path) as stored:
        if method == "ce":  # The odds of seven factors on the opening speed become a Gaussian.
            factor = stored["odds10"] @ np.log([0.1, 0.3, 0.6, 1, 1.7, 3, 10])
            speed = from_json(str(stored["contestants"][0])).settings["opening.fresh"]
            mean = found["tuned_mean"][found["tuned"].index("opening.fresh")]
            assert mean == pytest.approx(np.log(speed) + factor)
        for name in set(stored) - {"header", "odds10"}:
            old, new = stored[name], np.array(found[name])
            if old.dtype.kind == "U":
                old, new = ([from_json(str(text)) for text in np.ravel(x)] for x in (old, new))
                assert new == old
            elif name == "signals":  # Those added since are 0.
                np.testing.assert_array_equal(new[:, columns], old)
                assert not np.delete(new, columns, axis=1).any()
            else:
                np.testing.assert_array_equal(new, old)


def test_a_checkpoint_of_learn_policy_still_belongs_to_its_job():
    source = UserTasks([make_dataset("data", X, Y > 0, AS_GIVEN)], make_model)
    assert "regression" not in str(source)
    old = str(source).replace("with the targets as given", "taken as regression")
    assert migrate({"format_version": 1, "job": {"tasks": old}}, {})[0]["job"]["tasks"] == str(
        source
    )
