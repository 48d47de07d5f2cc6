import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_qlr import Rule, RulePolicy, load_policy
from keras_qlr.control.checks import Cause, Reading
from keras_qlr.control.clock import Clock, Patience
from keras_qlr.control.controller import Controller
from keras_qlr.control.policies import Opening, Team
from keras_qlr.control.signals import SIGNALS
from keras_qlr.control.weights import Traits, WeightProbe, looks_trained

KEEP = RulePolicy((), None)
PROBE = WeightProbe([("kernel", (4, 2))])


def controller(policy=KEEP, epochs=20, steps=10, runs=1, **options):
    return Controller(Team([policy]), Clock(epochs, steps), np.full(runs, 0.01), **options)


def check(run, loss, validation=None, sample=None):
    span = run.clock.span()
    ends = run.clock.offset + span == run.clock.length
    validation = np.atleast_1d(validation) if ends and validation is not None else None
    return run.check(Reading(span, ends, np.atleast_1d(loss), validation, sample))


def run_epochs(run, losses, validations=None):
    """Feed one loss and one validation value for each epoch. Returns the last verdict."""
    for i, loss in enumerate(losses):
        epoch = run.clock.epoch
        while run.clock.epoch == epoch:
            verdict = check(run, loss, validations and validations[i])
    return verdict


@given(st.integers(1, 300), st.integers(1, 5000))
def test_checks_tile_the_run_and_decisions_stay_few(epochs, steps):
    clock, decisions = Clock(epochs, steps), 0
    while not clock.finished:
        span = clock.span()
        assert 1 <= span <= min(steps - clock.offset, 1500)
        assert 0 < clock.envelope() <= 1
        decisions += clock.advance(span, clock.offset + span == steps)
    assert clock.steps == epochs * steps
    assert decisions <= 70
    assert decisions >= 10 or clock.steps < 64


def test_envelope_warms_up_then_decays_linearly():
    early = Clock(100, 10, steps=4, offset=4, decided_at=4)
    assert early.envelope() == pytest.approx(5.5 / 250, 0.01)
    assert Clock(100, 10, epoch=50, steps=500, decided_at=500).envelope() == pytest.approx(0.495)


@pytest.mark.parametrize(("step", "undone"), [(1e-3, False), (1.0, True)])
def test_first_step_sets_the_rate_for_the_opening_speed(step, undone):
    start = np.ones((1, 8))
    run = controller(RulePolicy((), Opening(0.4, 0.1)), probe=PROBE, sample=start)
    verdict = check(run, 1.0, sample=start + step)
    # A relative move of `step` in a kernel with a fan-in of 4 is a speed of 2 * step.
    assert run.memory.base[0] == pytest.approx(0.01 * 0.4 / (2 * step))
    assert (verdict.cause[0], verdict.undo[0]) == (Cause.CALIBRATION, undone)


def test_sgd_does_not_open_at_a_huge_rate_on_a_vanishing_gradient():
    start, traits = np.ones((1, 8)), Traits(momentum=0.9, plain_rate=0.1)
    run = controller(RulePolicy(()), probe=PROBE, sample=start, traits=traits)
    check(run, 2.3, sample=start + 1e-5)
    assert run.memory.base[0] == pytest.approx(0.03)


def test_a_pretrained_model_is_not_sped_up_much_without_validation():
    start, eager = np.ones((1, 8)), RulePolicy([Rule({}, "x10")])
    run = controller(eager, probe=PROBE, sample=start, traits=Traits(pretrained=True))
    for step in range(1, 9):
        check(run, 1.0, sample=start + step * 1e-3)
    assert run.memory.base / run.memory.anchor == pytest.approx([3])


@pytest.mark.parametrize(
    ("clock", "steps"),
    [
        (Clock(8, 100), 200),
        (Clock(1000, 50), 500),
        (Clock(100, 5000), 2000),
        (Clock(1000, 50, patience=Patience(3)), 150),
        (Clock(30, 50, epoch=26), 50),
    ],
)
def test_the_warm_up_fits_the_part_of_the_run_that_will_happen(clock, steps):
    assert clock.warm_up == steps


def test_a_raise_that_doubles_the_loss_is_taken_back_and_not_repeated():
    run = controller(RulePolicy([Rule({"epochs": (3, None)}, "x10")], None), steps=20)
    run_epochs(run, [1, 0.5, 0.2])
    assert run.memory.base[0] == pytest.approx(0.1)
    verdict = run_epochs(run, [0.6])
    assert (verdict.cause[0], verdict.undo[0]) == (Cause.RAISED_TOO_FAR, True)
    run_epochs(run, [0.2])
    assert run.memory.base[0] < 0.1


def test_a_jump_in_the_loss_is_left_to_the_policy_if_it_has_not_raised_the_rate():
    assert not run_epochs(controller(steps=20), [1, 0.5, 0.2, 0.6]).undo[0]


def test_a_lurch_of_the_weights_is_undone_even_if_the_loss_falls():
    run = controller(RulePolicy(()), probe=PROBE, sample=np.ones((1, 8)))
    check(run, 1, sample=np.full((1, 8), 1.01))
    run_epochs(run, [1, 0.9])
    verdict = check(run, 0.5, sample=np.full((1, 8), 20.0))
    assert (verdict.cause[0], verdict.undo[0], verdict.factor[0]) == (Cause.LURCHED, True, 0.1)


@given(st.lists(st.floats(0.5, 1), min_size=30, max_size=30), st.integers(1, 8), st.floats(0, 0.1))
def test_patience_runs_out_when_early_stopping_would_stop(values, epochs, min_delta):
    run = controller(epochs=1000)
    run.clock.patience = Patience(epochs, min_delta)
    best, waited = np.inf, 0
    for value in values:
        verdict = run_epochs(run, [1], [value])
        best, waited = (value, 0) if value < best - min_delta else (best, waited + 1)
        assert run.out_of_patience[0] == (waited == epochs)
        if waited == epochs:
            assert verdict.save[0] != verdict.undo[0]  # It ends on its best weights.
            assert run.memory.cooling[0] < 0.2
            break


def test_weights_that_never_move_leave_the_rate_where_it_started():
    run = controller(RulePolicy(()), probe=PROBE, sample=np.ones((1, 8)))
    run_epochs(run, [1.0] * 10)
    assert run.memory.base[0] == pytest.approx(0.01)


def test_only_the_diverged_runs_are_undone():
    run = controller(runs=3)
    run_epochs(run, [np.ones(3)] * 3)
    verdict = check(run, np.array([0.9, np.nan, 5.0]))
    assert verdict.undo.tolist() == [False, True, True]
    assert run.memory.base == pytest.approx([0.01, 0.003, 0.003])


def test_a_loss_that_stays_high_at_any_rate_is_accepted():
    run = controller()
    verdict = run_epochs(run, [1, 1, 1, 9, 9, 9, 9])
    assert (verdict.cause[0], verdict.undo[0]) == (Cause.LOSS_SHIFTED, False)
    assert run.memory.base[0] == pytest.approx(0.003)
    assert not run_epochs(run, [9, 8]).undo[0]


def test_scattered_failures_are_survived_and_constant_ones_are_not():
    run = controller(epochs=40)
    run_epochs(run, [1, 1, np.nan] * 8)
    assert not run.hopeless[0]
    run_epochs(run, [np.nan] * 5)
    assert run.hopeless[0]


@pytest.mark.parametrize(("last", "undone"), [(0.45, False), (0.55, True)])
def test_a_run_ends_on_its_best_validated_weights(last, undone):
    assert run_epochs(controller(epochs=3), [1, 0.8, 0.6], [0.9, 0.5, last]).undo[0] == undone


def test_rules_fire_in_priority_order_on_the_signals_as_documented():
    policy = RulePolicy(
        [Rule({"val_excess": (0.05, None)}, "undo and x0.1"), Rule({"epochs": (4, None)}, "x3")],
        None,
    )
    run = controller(policy)
    verdict = run_epochs(run, [1, 0.8, 0.5, 0.4], [1, 0.9, 0.5, 0.55])
    signals = dict(zip(SIGNALS, verdict.signals[0], strict=True))
    assert [signals[n] for n in ("loss_change", "val_excess", "progress")] == pytest.approx(
        [-0.2, 0.1, 0.2]
    )
    assert (verdict.undo[0], verdict.factor[0]) == (True, pytest.approx(0.1))
    assert run_epochs(run, [0.4], [0.49]).factor[0] == pytest.approx(3)


@given(st.lists(st.floats(0.1, 2), min_size=6, max_size=6), st.sampled_from([2.0**-30, 2.0**20]))
def test_signals_do_not_depend_on_the_unit_of_the_loss(losses, unit):
    scaled = [unit * loss for loss in losses]
    plain = run_epochs(controller(), losses, losses).signals
    assert run_epochs(controller(), scaled, scaled).signals == pytest.approx(plain, abs=1e-6) or (
        losses[0] == min(losses)  # Without any range yet, a level loss has no unit to go by.
    )


wild = st.floats(allow_nan=True, allow_infinity=True)


@settings(max_examples=150)
@given(
    st.sampled_from(["default", "loss-only", "rules"]),
    st.lists(st.tuples(wild, st.none() | wild, wild), max_size=50),
    st.floats(1e-9, 1e-2),
    st.floats(1, 1e6),
    st.integers(1, 30),
)
def test_the_rate_stays_finite_and_in_bounds_whatever_happens(name, readings, low, span, steps):
    bounds = (low, low * span)
    run = controller(
        load_policy(name), 60, steps, probe=PROBE, sample=np.ones((1, 8)), bounds=bounds
    )
    for loss, validation, weight in readings:
        verdict = check(run, loss, validation, np.full((1, 8), weight))
        assert bounds[0] <= run.rate()[0] <= bounds[1]
        assert not (verdict.save & verdict.undo).any()
        assert verdict.signals is None or np.isfinite(verdict.signals).all()


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5))
def test_the_weight_sample_is_small_and_never_empty(shape):
    where = WeightProbe([("kernel", tuple(shape))]).slices[0]
    assert 1 <= np.broadcast_to(0, shape)[where].size <= 384


def test_trained_models_are_told_from_fresh_ones():
    assert not looks_trained([np.zeros(8), np.ones(8), np.repeat([0, 1, 0, 0], 4)])
    assert looks_trained([np.linspace(-0.1, 0.1, 8), np.zeros(8)])
