import keras
import numpy as np
import pytest

from keras_qlr import QLearningRateScheduler, load_policy
from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine, Population, population_size
from keras_qlr.learning.runs import log_loss
from keras_qlr.model.variables import to_numpy
from keras_qlr.observation.patience import Patience
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.chooser import Chooser
from keras_qlr.tasks.task import Task

from .helpers import VAL, X, Y, error, fit, make_model, same

BATCHES = np.arange(256).reshape(8, 32)


def member(population, i):
    return [to_numpy(values)[i] for values in population.state]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_member_follows_plain_fit(compiled):
    def build(rate):
        return make_model(keras.optimizers.Adam(rate), middle=[keras.layers.BatchNormalization()])

    plain = build(0.01)
    history = fit(plain, [], epochs=3)
    engine = Engine(build(1.0), compiled)
    population = Population(engine, engine.initial, 2)
    losses = [population.train((X, Y), BATCHES, np.array([0.1, 0.01]))[1] for _ in range(3)]
    assert losses == pytest.approx(history["loss"], rel=1e-3)
    assert population.evaluator(VAL, 64)()[1] == pytest.approx(history["val_loss"][-1], rel=5e-3)
    np.testing.assert_allclose(member(population, 1)[0], plain.get_weights()[0], atol=2e-3)


def test_a_diverged_member_leaves_the_others_alone_and_can_be_undone():
    engine = Engine(make_model(keras.optimizers.SGD(momentum=0.9)))
    calm, mixed = (Population(engine, engine.initial, 2) for _ in range(2))
    calm.train((X, Y), BATCHES, np.array([0.01, 0.01]))
    losses = mixed.train((X, Y), BATCHES, np.array([0.01, 1e12]))
    assert np.isfinite(losses).tolist() == [True, False]
    assert same(member(mixed, 0), member(calm, 0))

    mixed.order(save=np.array([False, False]), undo=np.array([False, True]))
    mixed.train((X, Y), BATCHES, np.array([0.01, 0.01]))
    assert same(member(mixed, 1), member(calm, 1))
    assert not same(member(mixed, 0), member(calm, 0))


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("default", 1e-4, "fresh"),
        ("default", 10.0, "fresh"),
        ("default", 1e-3, "pretrained"),
        ("default", 1e-3, "unvalidated"),
        ("default", 1e-3, "stopped early"),
        ("default", 1e-3, "one-epoch fits"),
        ("loss-only", 10.0, "diverging"),
    ],
)
def test_the_engine_and_the_callback_take_the_same_actions(name, start, kind):
    def build():
        model = make_model(
            (keras.optimizers.SGD if kind == "diverging" else keras.optimizers.Adam)(start)
        )
        if kind == "pretrained":
            fit(model, [], epochs=2, batch_size=2)
        return model

    patience = Patience(4, 0.02) if kind == "stopped early" else None
    stoppers = [keras.callbacks.EarlyStopping(patience=4, min_delta=0.02)] * bool(patience)
    epochs, loops, validates = (
        50 if patience else 12,
        kind == "one-epoch fits",
        kind != "unvalidated",
    )
    model, decisions = build(), []
    for length in [1] * epochs if loops else [epochs]:
        callback = QLearningRateScheduler(name)
        fit(model, [callback, *stoppers], length, validation_data=VAL if validates else None)
        decisions += callback.decisions
    options = {"validates": validates, "patience": patience, "one_epoch_fits": loops}
    task = Task(build(), (X, Y), VAL, VAL, 32, epochs, 1, 1.0, 0, False, shuffle=False, **options)
    runs = Episode(Engine(task.model), task, 2).control(Chooser([load_policy(name)]))

    # The engine takes no note of a decision after which the run ends.
    taken = [(d["state"], d["action"]) for d in decisions if d["cause"] == "policy"]
    chosen = runs.chosen[:, 0]
    assert len(taken) > 4
    assert taken[: len(taken) - (decisions[-1]["cause"] == "policy")] == [
        (state, ACTIONS[action])
        for state, action in zip(runs.state[chosen, 0], runs.action[chosen, 0], strict=True)
    ]
    assert runs.score[0] == pytest.approx(log_loss(np.array(error(model)), 1.0), abs=0.02)
    assert any(d["pretrained"] for d in decisions) == (kind == "pretrained")
    if kind == "diverging":
        assert any(d["undone"] and d["cause"] != "best_was_earlier" for d in decisions)


def test_the_population_shrinks_to_fit_memory():
    large = keras.Sequential([keras.Input((2000,)), keras.layers.Dense(2000)])
    assert population_size(make_model(), 32, 32) == 32
    assert 1 <= population_size(large, 32, 32) <= 4


@pytest.mark.parametrize("compiled", [True, False])
def test_a_members_metric_is_that_of_evaluate(compiled):
    model = make_model(metrics=[keras.metrics.R2Score(name="r2")])
    expected = model.evaluate(*VAL, verbose=0, return_dict=True)["r2"]
    engine = Engine(model, compiled)
    measured = Population(engine, engine.initial, 2).evaluator(VAL, 32, "r2")()
    assert measured == pytest.approx([expected] * 2, rel=1e-4)
