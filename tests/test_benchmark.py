"""The held-out benchmark's scoring, its peers' schedules and one tiny run from end to end."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest

from benchmarks.quality import runner, scoring
from benchmarks.quality.__main__ import main
from benchmarks.quality.schedules import GreedyLR, WarmupCosine
from benchmarks.quality.splits import Split, loss_and_accuracy, split_rows
from benchmarks.quality.store import Store
from benchmarks.quality.trainer import Trainer
from benchmarks.quality.workloads import WORKLOADS

TINY = replace(WORKLOADS["ionosphere"], epochs=2, sizes=(64, 64, 64))


def runs(*lines: tuple[float, ...], workload: str = "w") -> pd.DataFrame:
    """Runs from (seed, start, val, test[, epochs]), where guessing loses 2 and the floor is 0.1."""
    frame = pd.DataFrame([(*line, 10)[:5] for line in lines])
    frame.columns = ["seed", "start", "val", "test", "epochs"]
    return frame.assign(
        workload=workload, guess=2.0, best_val=frame["val"], best_test=frame["test"], seconds=1.0
    )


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
    assert scoring.loss_ratio(loss, 0.4, guess=2.0) == pytest.approx(ratio)


def test_reference_is_tuned_on_mean_validation_loss_with_divergence_counted() -> None:
    grid = runs((0, 1, 0.5, 0.4), (1, 1, 0.7, 0.9), (0, 10, 0.1, 0.1), (1, 10, math.nan, 0.1))
    assert scoring.tuned_starts(grid, "last").item() == 1
    scored = scoring.with_ratios(runs((0, 1, 0, 1.9), (1, 1, 0, 0.9), (7, 1, 0, 1)), grid)
    assert scored["last"].tolist() == pytest.approx([4, 1])
    assert scoring.cells(scored).item() == pytest.approx(2)


def test_best_validation_epoch_has_its_own_reference() -> None:
    grid = runs((0, 1, 0.5, 0.4), (0, 10, 0.6, 0.9))
    grid[["best_val", "best_test"]] = [[0.5, 0.4], [0.2, 0.15]]
    scored = scoring.with_ratios(runs((0, 1, 0, 0.9)), grid)
    assert scored[["last", "best"]].iloc[0].tolist() == pytest.approx([2, 4])


def test_interval_redraws_workloads() -> None:
    scored = pd.DataFrame({"workload": ["a", "b"], "seed": 0, "last": [1.0, 4.0]})
    assert scoring.interval(scored, "last") == pytest.approx((1, 4))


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


def test_losses_of_guessing_and_of_logits() -> None:
    x = np.zeros((2, 1))
    classes, numbers = (x, np.array([0, 1])), (x, np.array([[1.0], [3.0]]))
    assert Split(classes, classes, classes).guess_loss == pytest.approx(math.log(2))
    assert Split(numbers, numbers, numbers).guess_loss == 1
    logits = np.log([[3.0, 1.0], [3.0, 1.0]])
    assert loss_and_accuracy(logits, classes[1]) == pytest.approx((math.log(16 / 3) / 2, 0.5))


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


def test_warmup_cosine_peaks_after_a_twentieth_and_ends_near_zero() -> None:
    schedule = WarmupCosine()
    optimizer, rates = attach(schedule, steps=10, epochs=10), []
    for step in range(100):
        schedule.on_train_batch_begin(step % 10)
        rates.append(optimizer.learning_rate)
    assert [rates[i] for i in (0, 4, 5, 52, 99)] == pytest.approx([0.1, 0.9, 1, 0.5, 0], abs=1e-3)


def test_a_run_is_not_changed_by_a_diverged_one_before_it() -> None:
    trainer = Trainer(TINY)
    first = trainer.run(seed=0, start=10)
    assert not trainer.run(seed=0, start=1e30).test < first.guess
    assert trainer.run(seed=0, start=10).test == first.test
    assert trainer.run(seed=1, start=10).test != first.test
    assert trainer.run(seed=0, epochs=0.5).epochs == 0.5


def test_run_cache_force_and_score(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    store, plan = Store(tmp_path), runner.Plan(["constant", "grid"], [0], [1.0, 10.0])
    runner.run([TINY], plan, store)
    grid, constant = store.read("grid"), store.read("constant")
    assert grid["start"].min() < scoring.tuned_starts(grid, "last").item() < grid["start"].max()

    runner.run([TINY], plan, store)
    assert store.read("grid").equals(grid)
    runner.run([TINY], runner.Plan(["constant"], [0], [1.0]), store, force=True)
    assert store.read("constant")["test"].tolist() == constant["test"].tolist()[::-1]

    main(["score", "--results", str(tmp_path)])
    assert "not measured" in capsys.readouterr().out
    constant.to_csv(tmp_path / "default.csv", index=False)
    main(["score", "--results", str(tmp_path)])
    assert "at worst 1.00 (ionosphere) | yes" in capsys.readouterr().out


def test_scoring_an_empty_folder_says_what_to_run(tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="Run the grid"):
        main(["score", "--results", str(tmp_path)])
