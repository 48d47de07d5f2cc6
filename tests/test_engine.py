import keras
import numpy as np
import pytest

from keras_qlr import QLearningRateScheduler, load_policy
from keras_qlr.control.actions import ACTIONS
from keras_qlr.control.policies import Team
from keras_qlr.rollouts.engine import Engine, Population, population_size
from keras_qlr.rollouts.episode import Episode
from keras_qlr.tasks.task import Task
from keras_qlr.variables import to_numpy

from .helpers import VAL, X, Y, fit, make_model, same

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
    ("name", "start"), [("default", 1e-4), ("default", 10.0), ("loss-only", 3.0)]
)
def test_the_engine_and_the_callback_take_the_same_actions(name, start):
    callback = QLearningRateScheduler(name)
    fit(make_model(keras.optimizers.Adam(start)), [callback], epochs=8)
    model = make_model(keras.optimizers.Adam(start))
    task = Task(model, (X, Y), VAL, VAL, 32, 8, 1, 1.0, 0, redraw=False, shuffle=False)
    runs = Episode(Engine(model), task, 2).control(Team([load_policy(name)]))

    taken = [(d["state"], d["action"]) for d in callback.decisions if d["cause"] == "policy"]
    chosen = runs.chosen[:, 0]
    assert len(taken) > 8
    assert taken == [
        (state, ACTIONS[action])
        for state, action in zip(runs.state[chosen, 0], runs.action[chosen, 0], strict=True)
    ]


def test_the_population_shrinks_to_fit_memory():
    large = keras.Sequential([keras.Input((2000,)), keras.layers.Dense(2000)])
    assert population_size(make_model(), 32, 32) == 32
    assert 1 <= population_size(large, 32, 32) <= 4
