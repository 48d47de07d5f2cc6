"""Coming back from a collapse, and raises and cuts that need evidence."""

from dataclasses import replace

import keras
import numpy as np
import pytest

from keras_qlr import QLearningRateScheduler, Rule, RulePolicy
from keras_qlr.control.controller import Controller
from keras_qlr.control.plan import RunPlan
from keras_qlr.engine.episode import Episode
from keras_qlr.engine.population import Engine, Population
from keras_qlr.learning.runs import log_loss
from keras_qlr.model.optimizers import momentum_variables
from keras_qlr.model.variables import to_numpy
from keras_qlr.observation.profile import Profile
from keras_qlr.observation.weights import Kernel, WeightProbe
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.settings import NO_OPENING, scale_opening
from keras_qlr.tasks.task import Task

from .helpers import GOOD, VAL, Sabotage, Spy, X, Y, error, fit, make_model
from .test_controller import check, controller, run_epochs

KEEP = RulePolicy(())
HOT = replace(KEEP, settings=scale_opening(KEEP.settings, 60))


def deep_model():
    return make_model(middle=[keras.layers.Dense(8, "relu") for _ in range(7)])


def repeated(times):
    return {"x": np.tile(X, (times, 1)), "y": np.tile(Y, (times, 1))}


def collapses(callback):
    return [d for d in callback.decisions if d["cause"] == "collapsed"]


@pytest.mark.parametrize("validation", [VAL, None], ids=["validated", "unvalidated"])
def test_a_network_that_dies_starts_over_and_learns(validation):
    def run(policy):
        model, callback = deep_model(), QLearningRateScheduler(policy)
        fit(model, [callback], 12, **repeated(5), validation_data=validation)
        return error(model), collapses(callback)

    loss, seen = run(HOT)
    assert seen and all(d["undone"] for d in seen) and loss < GOOD
    assert run(replace(HOT, settings={**HOT.settings, "collapse.most": 0}))[0] > 1


WITH_MOMENTUM = pytest.mark.parametrize("kind", [keras.optimizers.SGD, keras.optimizers.RMSprop])


@WITH_MOMENTUM
def test_after_an_undo_the_old_momentum_does_not_carry_the_weights_on(kind):
    """The rate is all but zero after the undo, so only momentum could move them."""
    settings = {**NO_OPENING, "not_finite.first_cut": 1e-3}
    callback, spy = QLearningRateScheduler(RulePolicy((), settings)), Spy()
    fit(make_model(kind(0.01, momentum=0.9)), [callback, Sabotage(2, 1), spy], 4)
    saved, last = spy.weights[1][0], spy.weights[-1][0]
    assert np.abs(last - saved).max() < 1e-3


@WITH_MOMENTUM
def test_nor_does_it_in_the_engine(kind):
    engine = Engine(make_model(kind(momentum=0.9)))
    population, batches = Population(engine, engine.initial, 2), np.arange(256).reshape(8, 32)
    population.train((X, Y), batches, np.full(2, 0.01))
    before = to_numpy(population.state[0])
    population.order(save=np.array([True, True]), undo=np.array([True, False]))
    population.train((X, Y), batches, np.zeros(2))
    moved = np.abs(to_numpy(population.state[0]) - before).max(axis=(1, 2))
    assert moved[0] == 0 and moved[1] > 0.01


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Adam", 4), ("AdamW", 4), ("Lion", 4), ("Adagrad", 0), ("ScheduleFreeAdamW", 0)],
)
def test_momentum_is_told_from_an_optimizers_other_state(name, expected):
    if not hasattr(keras.optimizers, name):
        pytest.skip("needs a newer Keras")
    model = make_model(getattr(keras.optimizers, name)())
    model.optimizer.build(model.trainable_variables)
    assert len(momentum_variables(model)) == expected


def test_in_the_engine_only_the_dead_member_starts_over():
    task = Task(deep_model(), (X, Y), VAL, VAL, 32, 60, 1, 1.0, 0, False, shuffle=False)
    episode = Episode(Engine(task.model), task, 2)
    runs = episode.control(Chooser([HOT, KEEP]))
    assert (episode.controller.envelope.began > 0).tolist() == [True, False]
    assert runs.score[0] < log_loss(np.array(GOOD), 1.0)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_model_that_has_converged_is_not_taken_for_dead(optimizer):
    model, callback = make_model(optimizer), QLearningRateScheduler(KEEP)
    fit(model, [callback], 10, **repeated(30), batch_size=256, validation_data=None)
    assert not collapses(callback) and error(model) < GOOD


def test_a_bounded_loss_that_falls_back_to_its_start_is_undone():
    run = controller(steps=20)
    run_epochs(run, [1, 0.8, 0.6])
    assert [check(run, loss).cause[0] for loss in (1, 0.6, 1)][-1] == "loss_soared"


def eager(action, **bounds):
    rule = Rule({"epochs": (2, None), **bounds}, action)
    return controller(RulePolicy([rule], NO_OPENING), epochs=40, steps=20)


def bases(run, losses, validations=None):
    """The base rate after each epoch, over the first."""
    found = []
    for i, loss in enumerate(losses):
        run_epochs(run, [loss], validations and [validations[i]])
        found.append(run.rates.base[0] / 0.01)
    return found


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1, 0.4, 0.3, 0.2], [1, 3, 9, 27]),
        ([1, 0.4, 0.4, 0.4, 0.4], [1, 3, 3, 1, 3]),
        ([1, 1, 1, 1], [1, 3, 9, 27]),
        ([1, 0.4, 0.48, 0.4], [1, 3, 1, 1]),
    ],
    ids=["pays", "does nothing", "still cold", "harms"],
)
def test_a_raise_is_a_trial(losses, expected):
    assert bases(eager("x3"), losses) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("validation", "comparable", "undone"),
    [(0.7, True, True), (0.46, True, False), (0.7, False, False)],
)
def test_a_raise_that_ruins_validation_is_undone_unless_the_objective_changed(
    validation, comparable, undone
):
    run = eager("x3")
    run_epochs(run, [1, 0.4], [0.9, 0.4])
    verdict = run_epochs(run, [0.45], [validation], comparable=comparable)
    assert (verdict.cause[0], verdict.undo[0]) == ("raise_did_not_pay", undone)


def test_no_raise_comes_late_or_while_validation_is_worse():
    falling = list(0.9 ** np.arange(30))
    assert bases(eager("x3", progress=(0.6, None)), falling)[-1] == pytest.approx(1)
    overfitting = bases(eager("x3", epochs=(3, None)), [1, 0.5, 0.4, 0.3], [0.9, 0.5, 0.6, 0.6])
    assert overfitting == pytest.approx([1] * 4)


def test_cuts_go_on_only_while_there_is_evidence():
    falling, rising = list(0.9 ** np.arange(6)), list(1.1 ** np.arange(6))
    assert bases(eager("x0.3"), falling)[-1] == pytest.approx(0.1)
    assert bases(eager("x0.3"), falling, rising)[-1] == pytest.approx(0.3**5)


@pytest.mark.parametrize(
    ("momentum", "growth", "left"), [(0.99, 0.9, 1), (0.99, 1.1, 0.09), (0, 0.9, 0.1)]
)
def test_a_fine_tune_whose_statistics_lag_is_cut_only_on_evidence(momentum, growth, left):
    policy = RulePolicy([Rule({"epochs": (2, None)}, "x0.3")], NO_OPENING)
    run = controller(policy, 40, 20, profile=Profile(pretrained=True, batch_norm=momentum))
    assert bases(run, list(growth ** np.arange(3)))[-1] == pytest.approx(left)


def test_sgds_limit_yields_only_to_a_run_that_is_plainly_cold():
    def highest_base(step, settings):
        rules = [Rule({"speed": (0, None)}, "x10")]
        run = controller(RulePolicy(rules, NO_OPENING | settings), 100, 20, profile=Profile("SGD"))
        for i in range(12):
            check(run, 0.9**i + 1, sample=np.full((1, 8), 1 + step(i)))
        return run.rates.base[0]

    assert highest_base(lambda i: 1e-3 * i, {}) == pytest.approx(30)
    assert highest_base(lambda i: 1 + 0.5 * (-1) ** i, {"limits.fast": 1e9}) == pytest.approx(3)
    assert highest_base(lambda i: 1 + 0.5 * (-1) ** i, {"limits.fast": 0.1}) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("profile", "slowest", "users", "expected"),
    [
        (Profile(pretrained=True), 0.025, 0.025, 0.025),
        (Profile(pretrained=True), 0.03, 0.025, 0.026),
        (Profile(pretrained=True), 2.5e-5, 0.025, 2.5e-5),
        (Profile(unsure=True), 0.01, 0.025, 0.025),
        (Profile(unsure=True), 1, 0.025, 1),
        (Profile(unsure=True), 1e-4, 0.025, 1e-3),
    ],
)
def test_a_fine_tuners_rate_counts_unless_it_is_far_off(profile, slowest, users, expected):
    """`slowest` is the base that gives a pretrained model's speed, a tenth of a new one's."""
    settings = {"opening.pretrained": 0.01, "opening.fresh": 0.1, "opening.trust": 0.8}
    run = controller(RulePolicy((), settings), steps=30, profile=profile._replace(depth=3))
    check(run, 1.0, sample=np.full((1, 8), 1 + run.rate()[0] * 0.01 / slowest / 2))
    assert run.opening.users_base[0] == pytest.approx(users)
    assert run.rates.base[0] == pytest.approx(expected, rel=0.01)


def test_a_lucky_first_batch_does_not_make_the_opening_look_harmful():
    run = controller(KEEP, steps=100)
    assert check(run, 0.2, sample=np.full((1, 8), 1 + 1e-7)).cause[0] == "calibration"
    assert check(run, 3.4, sample=np.full((1, 8), 1.001)).cause[0] == "calibration"
    assert not run.setback.comparing[0]


@pytest.mark.parametrize(("fall", "dies"), [(0.85, False), (0.1, True)])
def test_only_a_sudden_stop_is_a_collapse(fall, dies):
    """The loss hides all progress, as it does under a ramped objective."""
    probe = WeightProbe({0: Kernel((2, 2), 2), 1: Kernel((2, 2), 2)})
    weights, plan = np.ones((1, 8)), RunPlan(range(40), 16)
    run = Controller(Chooser([KEEP]), plan, np.ones(1), Profile(), probe, weights.copy)
    causes = set()
    while run.clock.epoch < 30:
        weights = weights + 0.1 * fall ** max(run.clock.epoch - 3, 0)
        causes.add(check(run, 1.0, sample=weights).cause[0])
    assert ("collapsed" in causes) == dies
