import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_qlr import Rule, RulePolicy, guards, load_policy
from keras_qlr.control.controller import Controller
from keras_qlr.control.plan import RunPlan
from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.clock import Clock
from keras_qlr.observation.envelope import Envelope
from keras_qlr.observation.parts import per_run
from keras_qlr.observation.patience import Patience, PatienceCounter
from keras_qlr.observation.profile import Profile
from keras_qlr.observation.reading import Reading, Validation
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.observation.weights import Kernel, WeightProbe
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.settings import NO_OPENING

KEEP = RulePolicy((), NO_OPENING)
PROBE = WeightProbe({0: Kernel((4, 2), 4)})
ENVELOPE = Envelope(per_run([KEEP.settings], 1))
NEW = Profile()


def controller(policy=KEEP, epochs=20, steps=10, runs=1, profile=NEW, **plan):
    """Runs at a rate of 0.01 whose sampled weights are all 1."""
    chooser = Chooser(policy if isinstance(policy, list) else [policy])
    plan = RunPlan(range(epochs), steps, **plan)
    return Controller(
        chooser, plan, np.full(runs, 0.01), profile, PROBE, lambda: np.ones((runs, 8))
    )


def check(run, loss, validation=None, sample=None, step_rows=Reading.step_rows, **about):
    span, val = run.clock.span(), np.atleast_1d(validation)
    ends = run.clock.offset + span == run.clock.length
    reading = Reading(span, ends, np.atleast_1d(loss), sample=sample, step_rows=step_rows)
    if ends and validation is not None:
        reading.validation, reading.watched = Validation(val, val, **about), val
    return run.check(reading)


def run_epochs(run, losses, validations=None, **about):
    """Feed one loss and one validation value for each epoch. Returns the last verdict."""
    for i, loss in enumerate(losses):
        epoch = run.clock.epoch
        while run.clock.epoch == epoch:
            verdict = check(run, loss, validations and validations[i], **about)
    return verdict


@given(st.integers(1, 300), st.integers(1, 5000))
def test_checks_tile_the_run_and_decisions_stay_few(epochs, steps):
    clock, decisions = Clock(epochs, steps), 0
    while not clock.finished:
        span = clock.span()
        assert 1 <= span <= min(steps - clock.offset, 1500)
        assert 0 < ENVELOPE.ahead(clock, None) <= 1
        decisions += clock.advance(span, clock.offset + span == steps)
    assert clock.steps == epochs * steps
    assert decisions <= 70
    assert decisions >= 10 or clock.steps < 64


def test_envelope_warms_up_then_decays_linearly():
    early = Clock(100, 10, steps=4, offset=4, decided_at=4)
    assert ENVELOPE.ahead(early, None) == pytest.approx(5.5 / 250, 0.01)
    assert ENVELOPE.ahead(
        Clock(100, 10, epoch=50, steps=500, decided_at=500), None
    ) == pytest.approx(0.495)


@pytest.mark.parametrize(("step", "undone"), [(1e-3, False), (1.0, True)])
def test_first_step_sets_the_rate_for_the_opening_speed(step, undone):
    start = np.ones((1, 8))
    run = controller(RulePolicy((), {"opening.fresh": 0.4}), steps=30, profile=Profile(depth=3))
    assert run.rate() == pytest.approx([1e-5])  # Whatever the user's rate.
    verdict = check(run, 1.0, sample=start + step)
    # A relative move of `step` in a kernel with a fan-in of 4 is a speed of 2 * step.
    assert run.rates.base[0] == pytest.approx(1e-5 * 0.4 / (2 * step))
    assert (verdict.cause[0], verdict.undo[0]) == ("calibration", undone)


def test_sgd_does_not_open_at_a_huge_rate_on_a_vanishing_gradient():
    start, profile = np.ones((1, 8)), Profile("SGD", momentum=0.9)
    run = controller(RulePolicy(()), profile=profile)
    check(run, 2.3, sample=start + 1e-5)
    assert run.rates.base[0] == pytest.approx(0.03)


def test_a_pretrained_model_is_not_sped_up_much_without_validation():
    start, eager = np.ones((1, 8)), RulePolicy([Rule({}, "x10")])
    run = controller(eager, profile=Profile(pretrained=True))
    for step in range(1, 9):
        check(run, 1.0, sample=start + step * 1e-3)
    assert run.rates.base / run.opening.anchor == pytest.approx([3])


@pytest.mark.parametrize(
    ("clock", "patience", "steps"),
    [
        (Clock(8, 100), None, 200),
        (Clock(1000, 50), None, 500),
        (Clock(100, 5000), None, 2000),
        (Clock(1000, 50), Patience(3), 150),
        (Clock(30, 50, epoch=26), None, 50),
    ],
)
def test_the_warm_up_fits_the_part_of_the_run_that_will_happen(clock, patience, steps):
    assert ENVELOPE.warm_up(clock, patience) == steps


def test_a_raise_that_doubles_the_loss_is_taken_back_and_not_repeated():
    run = controller(RulePolicy([Rule({"epochs": (3, None)}, "x10")], NO_OPENING), steps=20)
    run_epochs(run, [1, 0.5, 0.2])
    assert run.rates.base[0] == pytest.approx(0.1)
    verdict = check(run, 0.6)
    assert (verdict.cause[0], verdict.factor[0]) == ("raised_too_far", pytest.approx(0.1**0.5))
    assert [check(run, loss).undo[0] for loss in (0.2, 0.6)] == [False, True]
    run_epochs(run, [0.2] * 2)
    assert run.rates.base[0] < 0.1


@pytest.mark.parametrize(
    ("losses", "cause", "base"),
    [
        ([0.2, 5], "loss_soared", 0.003),
        ([5], "loss_shifted", 0.01),
        ([0.2, 0.2], "loss_shifted", 0.01),
    ],
    ids=["harm", "other data", "outlier"],
)
def test_a_high_loss_is_undone_only_if_the_snapshot_does_better(losses, cause, base):
    run = controller(steps=20)
    run_epochs(run, [1, 0.5, 0.2])
    verdict = check(run, 5)
    assert (verdict.cause[0], verdict.undo[0], verdict.save[0]) == ("comparing", False, False)
    assert run.setback.on_snapshot[0] and run.clock.span() == 3 and run.rate()[0] < 1e-7
    verdict = [check(run, loss) for loss in losses][-1]
    assert (verdict.cause[0], verdict.undo[0]) == (cause, cause == "loss_soared")
    assert run.rates.base[0] == pytest.approx(base)
    assert (check(run, 5).cause[0] == "comparing") == (cause == "loss_soared")


def test_a_jump_of_the_weights_is_undone_even_if_the_loss_falls():
    run = controller(RulePolicy(()))
    check(run, 1, sample=np.full((1, 8), 1.01))
    run_epochs(run, [1, 0.9])
    verdict = check(run, 0.5, sample=np.full((1, 8), 20.0))
    assert (verdict.cause[0], verdict.undo[0], verdict.factor[0]) == ("lurched", True, 0.1)


@given(
    st.lists(st.floats(0.5, 1) | st.just(np.nan), min_size=30, max_size=30),
    st.integers(1, 8),
    st.floats(0, 0.1),
    st.integers(0, 12),
    st.none() | st.floats(0.5, 1),
)
def test_patience_runs_out_when_early_stopping_stops(values, epochs, min_delta, start, baseline):
    values, min_delta = np.round(np.array([1, *values]) * 64) / 64, round(min_delta * 64) / 64
    baseline = baseline and round(baseline * 64) / 64  # Keras compares them in 32 bits.
    stopper = keras.callbacks.EarlyStopping(
        "val_loss", min_delta, epochs, 0, "min", baseline, False, start
    )
    stopper.set_model(keras.Sequential())
    stopper.best = np.inf
    counter = PatienceCounter(
        per_run([KEEP.settings], 1),
        Patience(epochs, min_delta, "val_loss", start, baseline or np.inf),
    )
    for epoch, value in enumerate(values):
        stopper.on_epoch_end(epoch, {"val_loss": value})
        counter.count(np.array([value]), epoch)
        assert counter.spent[0] == bool(stopper.stopped_epoch)
        if stopper.stopped_epoch:
            break


def test_the_rate_cools_as_patience_runs_out():
    run = controller(epochs=1000, patience=Patience(5))
    run_epochs(run, [1] * 6, [1] * 6)
    assert run.patience.spent[0]
    assert run.envelope.cooling[0] == pytest.approx(0.05**0.8)


def test_weights_that_never_move_leave_the_rate_where_it_started():
    run = controller(RulePolicy(()))
    run_epochs(run, [1.0] * 10)
    assert run.rates.base[0] == pytest.approx(0.01)


def test_only_the_diverged_runs_are_undone():
    run = controller(runs=3)
    run_epochs(run, [np.ones(3)] * 3)
    verdict = check(run, np.array([0.9, np.nan, 5.0]))
    assert verdict.cause.tolist() == ["policy", "not_finite", "comparing"]
    assert verdict.undo.tolist() == [False, True, False]
    assert run.rates.base == pytest.approx([0.01, 0.003, 0.01])


def test_scattered_failures_are_survived_and_constant_ones_are_not():
    run = controller(epochs=40)
    run_epochs(run, [1, 1, np.nan] * 8)
    assert not run.not_finite.hopeless[0]
    run_epochs(run, [np.nan] * 5)
    assert run.not_finite.hopeless[0]


FALLING, OVERFITTING = [1, 0.6, 0.4, 0.2], [0.9, 0.6, 0.7, 0.8]


@pytest.mark.parametrize(
    ("losses", "validations", "about", "undone"),
    [
        (FALLING, OVERFITTING, {}, True),
        (FALLING, [0.9, 0.6, 0.6, 0.605], {}, False),
        (FALLING, OVERFITTING, {"rows": 10}, False),
        (FALLING, [0.9, 0.6, 0.6, 0.66], {"rows": 100}, False),
        (FALLING, OVERFITTING, {"other_metric_gained": True}, False),
        (FALLING, OVERFITTING, {"comparable": False}, False),
        ([1, 0.6, 0.7, 0.8], OVERFITTING, {}, False),
        (FALLING, [3, 4, 5, 6], {}, False),
        (FALLING, [0.1, 0.1, 0.15, 0.2], {}, False),
    ],
    ids=["overfit", "level", "tiny", "noisy", "metric", "set", "ramp", "unlike", "lucky"],
)
def test_a_run_ends_earlier_only_on_a_plainly_better_model(losses, validations, about, undone):
    def ends_earlier(restore):
        run = controller(epochs=4, restore=restore)
        return run_epochs(run, losses, validations, **about).undo[0]

    assert [ends_earlier(restore) for restore in ("auto", True, False)] == [undone, True, False]


@pytest.mark.parametrize(("momentum", "undone"), [(0.5, True), (0.99, False)])
def test_a_score_does_not_count_while_batch_statistics_are_stale(momentum, undone):
    run = controller(epochs=4, profile=Profile(batch_norm=momentum))
    assert run_epochs(run, FALLING, OVERFITTING).undo[0] == undone


def test_the_policy_undoes_nothing_without_evidence():
    run = controller(RulePolicy([Rule({"epochs": (4, 4.1)}, "undo and x0.5")], NO_OPENING))
    verdict = run_epochs(run, [1, 0.6, 0.7, 0.8], OVERFITTING)
    assert (verdict.undo[0], verdict.factor[0]) == (False, 0.5)


def test_rules_fire_in_priority_order_on_the_signals_as_documented():
    policy = RulePolicy(
        [Rule({"val_excess": (0.05, None)}, "undo and x0.1"), Rule({"epochs": (4, None)}, "x3")],
        NO_OPENING,
    )
    run = controller(policy, steps=12)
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
    assert run_epochs(controller(), scaled, scaled).signals == pytest.approx(plain, abs=1e-6)


def test_each_run_of_a_population_follows_its_own_settings():
    policies = [RulePolicy((), NO_OPENING | {"not_finite.first_cut": cut}) for cut in (0.5, 0.2)]
    run = controller(policies, runs=2)
    assert check(run, [np.nan, np.nan]).factor == pytest.approx([0.5, 0.2])


def test_the_first_guard_that_fires_wins_and_the_tightest_ceiling_holds(monkeypatch):
    class Late(Guard):
        def check(self, view):
            return Intervention(view.loss > 3.5, "late", 0.9, ceiling=0.02)

    monkeypatch.setattr(guards, "AFTER_RECORDING", (*guards.AFTER_RECORDING, Late))
    eager = RulePolicy([Rule({"epochs": (1, None)}, "x10")], NO_OPENING | {"trial.windows": 0})
    run = controller(eager, runs=3)
    run_epochs(run, [np.full(3, 3.0)] * 2)
    assert run.rates.base == pytest.approx([0.02] * 3)
    verdict = check(run, [3, 3.6, np.inf])
    assert verdict.cause.tolist() == ["policy", "late", "not_finite"]
    assert verdict.factor == pytest.approx([1, 0.9, 0.3])


def test_stored_state_that_lacks_a_newer_field_still_resumes():
    first, second = controller(), controller()
    run_epochs(first, [1, 0.8, np.nan])
    header, arrays = first.export()
    del arrays["ceiling.height"], header["clock"]["open_ended"]
    second.resume(header, arrays)
    assert second.rate() == first.rate()
    assert second.export()[1]["ceiling.height"] == np.inf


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
    run = controller(load_policy(name), 60, steps, bounds=bounds)
    for loss, validation, weight in readings:
        verdict = check(run, loss, validation, np.full((1, 8), weight))
        assert bounds[0] <= run.rate()[0] <= bounds[1]
        assert not (verdict.save & verdict.undo).any()
        assert verdict.signals is None or np.isfinite(verdict.signals).all()


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5))
def test_the_weight_sample_is_small_and_never_empty(shape):
    where = WeightProbe({0: Kernel(tuple(shape), 1)}).slices[0]
    assert 1 <= np.broadcast_to(0, shape)[where].size <= 384


@pytest.mark.parametrize(
    ("new_head", "loss", "gain"), [(True, 0.2, 10), (False, 2, 10), (False, 0.2, 1)]
)
def test_batch_normalisation_speeds_up_a_fine_tune_unless_it_does_well(new_head, loss, gain):
    def base(momentum):
        profile = Profile(
            pretrained=True, new_head=new_head, cross_entropy=True, batch_norm=momentum
        )
        run = controller(RulePolicy((), {"opening.trust": 0}), profile=profile)
        check(run, loss, sample=np.full((1, 8), 1.0001))
        return run.rates.base[0]

    assert base(0.9) / base(0) == pytest.approx(gain)


def test_a_fine_tune_can_end_on_an_epoch_before_its_statistics_have_caught_up():
    run = controller(epochs=4, profile=Profile(pretrained=True, batch_norm=0.99))
    verdict = run_epochs(run, [0.11, 0.1, 0.09, 0.08], [0.12, 0.15, 0.18, 0.2], rows=400)
    assert verdict.cause[0] == "best_was_earlier"
