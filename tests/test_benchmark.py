"""The held-out benchmark's scoring, its peers' schedules and one tiny run from end to end."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest

from benchmarks.quality import blind_ledger, publish, runner, scoring
from benchmarks.quality.__main__ import main
from benchmarks.quality.protocol import SHAPES
from benchmarks.quality.report import tables
from benchmarks.quality.schedules import GreedyLR, Schedule
from benchmarks.quality.splits import split_rows
from benchmarks.quality.store import Store
from benchmarks.quality.trainer import Trainer
from benchmarks.quality.workloads import WORKLOADS, models, objectives
from benchmarks.quality.workloads.workload import HeadFirst

TINY = replace(WORKLOADS["ionosphere"], epochs=2, sizes=(64, 64, 64))


def runs(*lines: tuple[float, ...], shape: str = "cosine") -> pd.DataFrame:
    """Runs from (seed, start, val, test[, epochs]), where guessing loses 2 and the floor is 0.1."""
    frame = pd.DataFrame([(*line, 10)[:5] for line in lines])
    frame.columns = ["seed", "start", "val", "test", "epochs"]
    fixed = {"workload": "w", "shape": shape, "horizon": 10, "guess": 2.0, "floor": 0.1}
    return frame.assign(**fixed, left_test=frame["test"], seconds=1.0)


def attach(callback: keras.callbacks.Callback, **params: int) -> SimpleNamespace:
    """Start a callback on a stand-in for a model, and return its optimizer."""
    optimizer = SimpleNamespace(learning_rate=1.0)
    callback.set_model(SimpleNamespace(optimizer=optimizer))
    callback.set_params(params)
    callback.on_train_begin()
    return optimizer


@pytest.mark.parametrize(
    ("loss", "ratio"), [(0.4, 1), (0.9, 2), (0.0, 0.2), (50, 5), (math.inf, 5), (math.nan, 5)]
)
def test_loss_ratio_has_a_floor_and_keeps_diverged_runs(loss: float, ratio: float) -> None:
    assert scoring.loss_ratio(loss, 0.4, guess=2.0, floor=0.1) == pytest.approx(ratio)


def test_reference_is_tuned_on_mean_validation_loss_with_divergence_counted() -> None:
    grid = runs((0, 1, 0.5, 0.4), (1, 1, 0.7, 0.9), (0, 10, 0.1, 0.1), (1, 10, math.nan, 0.1))
    assert scoring.tuned_settings(grid)["start"].item() == 1
    scored = scoring.with_ratios(runs((0, 1, 0, 1.9), (1, 1, 0, 0.9), (7, 1, 0, 1)), grid)
    assert scored["ratio"].tolist() == pytest.approx([4, 1])
    assert scoring.cells(scored).item() == pytest.approx(2)


def test_reference_takes_the_better_shape_of_those_that_ran_on_every_seed() -> None:
    cosine = runs((0, 1, 0.5, 0), (1, 1, 0.5, 0), (0, 10, 0.1, 0))
    linear = runs((0, 3, 0.4, 0), (1, 3, 0.4, 0), shape="linear")
    tuned = scoring.tuned_settings(pd.concat([cosine, linear]))
    assert tuned[["shape", "start"]].to_numpy().tolist() == [["linear", 3]]


def test_harm_is_measured_from_the_usual_rate_on_paired_seeds() -> None:
    ours = runs((0, 1, 0, 0), (1, 1, 0, 0), (0, 100, 0, 0))
    ours = ours.assign(ratio=[2, 8, 99], metric=[0.7, 0.6, 0])
    plain = runs((1, 1, 0, 0), (0, 1, 0, 0)).assign(ratio=[4, 1], metric=[0.8, 0.7])
    assert scoring.against_no_callback(ours, plain, "").loc["w"].tolist() == pytest.approx([2, -10])


def test_interval_redraws_workloads() -> None:
    scored = pd.DataFrame({"workload": ["a", "b"], "seed": 0, "ratio": [1.0, 4.0]})
    assert scoring.interval(scored) == pytest.approx((1, 4))


def test_optuna_pays_for_pruned_trials_and_is_censored_where_it_never_matches() -> None:
    trials = runs(
        (0, 1, 0.9, 0.8, 10),
        (0, 2, math.inf, 0.1, 5),  # Pruned.
        (0, 3, 0.5, 0.5, 10),
        (0, 4, 0.6, 0.2, 10),  # Better on test, but never the incumbent.
    )
    costs = scoring.cost_to_match(runs((0, 1, 0, 0.8), (0, 1, 0, 0.6), (0, 1, 0, 0.3)), trials)
    assert costs["cost"].tolist() == [1, 2.5, 3.5]
    assert costs["censored"].tolist() == [False, False, True]
    assert scoring.search_results(trials)[["test", "epochs"]].iloc[0].tolist() == [0.5, 35]


def test_losses_of_guessing() -> None:
    classes, numbers = np.array([0, 1]), np.array([[1.0], [3.0]])
    assert objectives.CLASSES.guess(classes, classes).mean() == pytest.approx(math.log(2))
    assert objectives.VALUES.guess(numbers, numbers).mean() == 1
    masks = np.array([[1, 1, 0], [1, 0, 0], [1, 0, 1]])
    assert objectives.MASKS.guess(masks, masks) == pytest.approx(1 - 6 / 8)


def test_split_is_disjoint_and_scaled_on_training_rows() -> None:
    x = np.arange(20.0).reshape(10, 2)
    x[::3, 1] = np.nan
    split = split_rows((x, np.arange(10)), (6, 2, 2), seed=0, standardise=True)
    parts = (split.train, split.validation, split.test)
    assert sorted(np.concatenate([y for _, y in parts])) == list(range(10))
    assert all(np.isfinite(x).all() for x, _ in parts)
    assert split.train[0].mean(axis=0) == pytest.approx([0, 0], abs=1e-6)


def test_greedy_moves_only_after_more_than_patience_epochs_in_a_row() -> None:
    greedy = GreedyLR("loss", factor=0.5, patience=1)
    optimizer, rates = attach(greedy), []
    for epoch, loss in enumerate([9, 8, 7, 7.5, 6, 6, math.nan, 7, 8]):
        greedy.on_epoch_end(epoch, {"loss": loss})
        rates.append(optimizer.learning_rate)
    assert rates == [1, 2, 2, 2, 2, 2, 1, 1, 0.5]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("cosine", {0: 0.1, 4: 0.9, 5: 1, 52: 0.5, 99: 0}),
        ("linear", {0: 0.02, 12: 0.5, 62: 0.5, 99: 0.5 / 75}),
    ],
)
def test_the_shapes_of_the_reference(shape, expected) -> None:
    schedule = Schedule(shape)
    optimizer, rates = attach(schedule, steps=10, epochs=10), []
    for step in range(100):
        schedule.on_train_batch_begin(step % 10)
        rates.append(optimizer.learning_rate)
    assert {step: rates[step] for step in expected} == pytest.approx(expected, abs=1e-3)


def test_a_run_is_not_changed_by_a_diverged_one_before_it() -> None:
    trainer = Trainer(TINY)
    first = trainer.run(seed=0, start=10)
    assert not trainer.run(seed=0, start=1e30).left_test < first.guess
    assert trainer.run(seed=0, start=10).test == first.test
    assert trainer.run(seed=1, start=10).test != first.test


@pytest.mark.parametrize("validates", [True, False])
def test_every_method_ends_on_its_best_epoch_if_it_has_validation_data(validates) -> None:
    def spoil_the_second_epoch():
        def spoil(epoch, logs):
            spoiler.model.set_weights([w * (1 - 21 * epoch) for w in spoiler.model.get_weights()])

        spoiler = keras.callbacks.LambdaCallback(on_epoch_begin=spoil)
        return [spoiler]

    trainer = Trainer(replace(TINY, validates=validates))
    spoiled, one_epoch = trainer.run(0, 1, spoil_the_second_epoch), trainer.run(0, epochs=1)
    assert spoiled.left_test > 2 * one_epoch.test
    assert spoiled.test == (one_epoch.test if validates else spoiled.left_test)


def test_the_first_stage_of_a_fine_tune_trains_only_the_head() -> None:
    def build():
        backbone = keras.layers.Dense(8, "relu", name="backbone")
        inputs = keras.Input((34,))
        return keras.Model(inputs, models.mlp((8,), (), 2)(backbone(inputs)))

    def spy():
        note = lambda *_: seen.append(trainer.model.get_weights())  # noqa: E731
        return [keras.callbacks.LambdaCallback(on_train_begin=note, on_train_end=note)]

    trainer = Trainer(replace(TINY, build=build, head_first=HeadFirst(keras.optimizers.Adam, 1)))
    for _ in range(2):
        seen = []
        assert trainer.run(0, 1, spy).epochs == 3
        moved = [[(a != b).any() for a, b in zip(*seen[i : i + 2], strict=True)] for i in (0, 2)]
        assert moved == [[False, False, True, True], [True] * 4]


def test_run_cache_force_and_score(tmp_path: Path, monkeypatch, capsys) -> None:
    stopped = replace(TINY, epochs=8, early_stopping={"patience": 1})
    monkeypatch.setitem(WORKLOADS, TINY.name, stopped)
    monkeypatch.setattr(runner.protocol, "HORIZONS", (2, 3))
    store, plan = Store(tmp_path), runner.Plan(["constant", "default", "recipe", "reference"], [0])
    runner.run([TINY.name], plan, store)
    grid, constant = store.read("reference"), store.read("constant")
    assert len(grid.groupby(["shape", "horizon"])) == 2 * len(SHAPES)
    tuned = scoring.tuned_settings(grid).iloc[0]
    tried = store.read("reference", shape=[tuned["shape"]], horizon=[tuned["horizon"]])["start"]
    assert tried.min() < tuned["start"] < tried.max()
    assert store.read("recipe")["epochs"].item() <= tuned["horizon"]

    runner.run([TINY.name], plan, store)
    assert store.read("reference").equals(grid)
    runner.run([TINY.name], runner.Plan(["constant"], [0]), store, force=True)
    assert store.read("constant")["test"].equals(constant["test"])
    assert not store.read("constant")["seconds"].equals(constant["seconds"])

    constant.to_csv(tmp_path / "default.csv", index=False)
    main(["score", "--results", str(tmp_path)])
    assert "| 1.00 (ionosphere) | +0.0 (ionosphere) |" in capsys.readouterr().out


def test_scoring_an_empty_folder_says_what_to_run(tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="Run the reference"):
        main(["score", "--results", str(tmp_path)])


def test_the_blind_half_is_scored_for_at_most_three_versions(tmp_path, monkeypatch) -> None:
    def enter(version):
        monkeypatch.setattr(blind_ledger, "product_digest", lambda: version)
        return blind_ledger.enter(Store(tmp_path))

    assert [enter(version) for version in "11233"] == [True, False, True, True, False]
    with pytest.raises(ValueError, match="scored 3 times"):
        enter("4")


def test_the_groups_have_their_sizes() -> None:
    sizes = Counter(workload.group for workload in WORKLOADS.values())
    assert sizes == {"sixteen": 16, "small": 13, "blind-small": 13, "real": 4, "blind-real": 3}


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_published_figures_are_the_stored_ones(page) -> None:
    text = page.read_text()
    assert "<!-- benchmark: " in text
    assert publish.filled(text, tables(Store())) == text
