import numpy as np
import pytest
from matplotlib import pyplot

from keras_qlr import CEPolicySearch, QLearningRateScheduler, RulePolicy, TablePolicy, load_policy
from keras_qlr.cli.explain import main
from keras_qlr.policy.files import shipped_names
from keras_qlr.reports import summary

from .helpers import Sabotage, fit, make_model


@pytest.mark.parametrize("name", shipped_names())
def test_every_shipped_policy_is_explained_in_a_screenful(name, tmp_path, capsys):
    assert main([name, "--plot", str(tmp_path / "p.png")]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 45
    assert "held-out tasks" in text
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_summary_states_how_faithful_it_is(monkeypatch):
    states = [{"speed": (None, 0.1)}, {"speed": (0.1, 1.0)}, {"speed": (1.0, None)}]
    table = TablePolicy(states, np.eye(9)[[5, 0, 2]].tolist(), [60, 30, 10])
    assert summary.summarise(table)[1] == pytest.approx(1)
    monkeypatch.setattr(summary, "_BRANCHES", 2)
    branches, fidelity = summary.summarise(table)
    assert branches[0].tests == ("the weights' speed is under 0.1",)
    assert branches[1].kinds == pytest.approx([0, 0.25, 0.75, 0])
    assert fidelity == pytest.approx(0.9)


def test_text_from_a_file_stays_text():
    assert "\x1b" not in summary.explain(RulePolicy((), provenance={"command": "\x1b[2J"}))


def test_a_runs_plot_marks_its_decisions_on_the_given_axes():
    callback, given = QLearningRateScheduler(), pyplot.subplots(2)[1]
    with pytest.raises(ValueError, match="nothing to plot"):
        callback.plot()
    fit(make_model(), [callback, Sabotage(2, 0)], epochs=5)
    assert callback.plot(given) is given
    marks = {
        points.get_label(): points.get_offsets()[:, 0].tolist() for points in given[1].collections
    }
    assert marks["undo"] == [d["step"] for d in callback.decisions if d["undone"]] != []
    assert 1 not in marks["raise"]  # The opening is no raise.


def test_a_searchs_plot_shows_its_history():
    search = CEPolicySearch(trial_epochs=1)
    fit(make_model(), [search], epochs=11)
    upper, lower = search.plot()
    assert list(upper.lines[0].get_ydata()) == [line["elite"] for line in search.history]
    assert upper.get_ylabel() == "val_loss"
    names = {" ".join(label.get_text().split()) for label in lower.get_yticklabels()}
    assert names == set(map(str, load_policy("rules").rules))


def test_a_summary_of_overlapping_states_lists_them_in_order():
    fast = {"speed": (6, None)}
    states = [fast | {"gain": (None, 1)}, fast | {"gain": (1, None)}, {"gain": (None, 2)}]
    table = TablePolicy([*states, {"gain": (2, None)}], np.eye(9)[[2, 2, 0, 0]].tolist(), [1] * 4)
    branches, fidelity = summary.summarise(table)
    tests = [("the weights' speed is at least 6",), ("none of those holds",)]
    assert ([branch.tests for branch in branches], fidelity) == (tests, 1)
