"""What a run says of itself: its closing line, its changes of rate and its schedule."""

import json
import re

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_qlr import QLearningRateScheduler, Rule, RulePolicy
from keras_qlr.reports.decisions import explain_decision

from .helpers import VAL, Sabotage, Spy, X, Y, error, fit, make_model, same

Adam = keras.optimizers.Adam


def closing(capsys, model, callbacks, **options):
    history = fit(model, callbacks, verbose=2, **options)
    [line] = [x for x in capsys.readouterr().out.splitlines() if x.startswith("keras_qlr")]
    return line, history


def test_the_closing_line_has_the_peak_the_undos_and_the_epoch(capsys):
    callback = QLearningRateScheduler()
    line, _ = closing(capsys, make_model(), [callback, Sabotage(4, 0)])
    peak = max(d["rate_before"] for d in callback.decisions)
    assert line == (
        f"keras_qlr: the learning rate peaked at {peak:.2g} (yours: 1e-05), with 1 undo. "
        "The model has the weights of epoch 10."
    )
    fit(make_model(), [callback], epochs=2)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("restorer", ["ours", "early stopping"])
def test_it_names_the_epoch_whose_weights_come_back(restorer, capsys):
    model, spy, ours = make_model(), Spy(), restorer == "ours"
    untrained = model.predict(VAL[0], verbose=0)
    stopper = keras.callbacks.EarlyStopping(patience=20, restore_best_weights=not ours)
    # At so low a rate, each epoch leads further from the untrained model's predictions.
    callbacks = [QLearningRateScheduler(max_lr=1e-3, restore_best_weights=ours), spy, stopper]
    line, _ = closing(capsys, model, callbacks, validation_data=(VAL[0], untrained))
    epoch = next(i for i, kept in enumerate(spy.weights, 1) if same(kept, model.get_weights()))
    assert epoch < 10 and f"weights of epoch {epoch}." in line
    assert "Validation was never clearly better" in line


@pytest.mark.parametrize("seed", range(3))
def test_it_says_when_no_rate_moves_the_loss(seed, capsys):
    model = make_model(seed=seed)
    line, _ = closing(capsys, model, [QLearningRateScheduler()], x=0 * X + 1, batch_size=16)
    [level] = re.findall(r"never left its plateau near ([\d.]+)", line)
    assert float(level) == pytest.approx(Y.var(), rel=0.02)


@given(st.floats(0.05, 20), st.floats(0.2, 5))
def test_a_change_is_called_what_the_user_sees(factor, envelope):
    decision = {"cause": "memorising", "undone": False, "epoch": 0, "step": 9, "factor": factor}
    line = explain_decision(decision | {"rate_before": 1, "rate": factor * envelope}, None) or ""
    assert "raised" not in line or factor * envelope > 1.1
    assert "cut" not in line or factor * envelope < 0.91
    assert line or abs(np.log(factor)) <= 0.1 or factor * envelope == 1


@pytest.mark.parametrize("accumulated", [None, 2])
def test_a_schedule_of_kerass_own_replays_the_run(accumulated):
    def build(rate):
        return make_model(Adam(rate, gradient_accumulation_steps=accumulated))

    model = build(1.0)
    callback = QLearningRateScheduler(RulePolicy([Rule({"epochs": (3, 4)}, "x0.6")]))
    with pytest.raises(ValueError, match="no schedule"):
        callback.as_schedule()
    fit(model, [callback], batch_size=16)
    assert not any(d["undone"] for d in callback.decisions)
    text = json.dumps(keras.optimizers.schedules.serialize(callback.as_schedule()))
    assert "keras_qlr" not in text
    replay = build(keras.optimizers.schedules.deserialize(json.loads(text)))
    fit(replay, [], batch_size=16)
    for ours, theirs in zip(model.get_weights(), replay.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("harm", [np.nan, 30])
def test_a_schedule_leaves_out_the_steps_that_were_undone(harm):
    model, callback = make_model(), QLearningRateScheduler()
    fit(model, [callback, Sabotage(4, 0, harm)], epochs=16)
    schedule = callback.as_schedule()
    assert schedule.boundaries[-1] + 1 == int(model.optimizer.iterations) < 16 * 8
    assert schedule.values[-1] == 0
    replay = make_model(Adam(schedule))
    fit(replay, [], epochs=16)
    assert error(replay) == pytest.approx(error(model), rel=0.15)
