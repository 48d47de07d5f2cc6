"""The examples at a small size, the classic optimizers, and the code in the docs."""

import ast
import re
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from classic.optimizers import RPROP, DeltaBarDelta, SuperSAB
from keras_qlr import load_policy
from keras_qlr.jobs import learning_job
from keras_qlr.reports.settings import settings_table

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setitem(learning_job._TASKS, "practise", 2)


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(command):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(ROOT / f"examples/{sys.argv[0]}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def accuracies(text):
    return [float(found) for found in re.findall(r"([\d.]+)%\n", text)]


def test_quick_start(run):
    assert float(re.findall(r"val_accuracy: ([\d.]+)", run("quick_start"))[-1]) > 0.85


def test_uci(run):
    steered = accuracies(run("uci --epochs 3"))
    assert len(steered) == 9
    assert min(steered) > 65


def test_images_and_fine_tuning(run, tmp_path):
    scratch, tuned = accuracies(run("images --epochs 8 --plot run.png"))
    assert scratch > 95 and tuned > 80
    assert (tmp_path / "run.png").exists()


def test_own_policy(run):
    assert accuracies(run("own_policy --rounds 1"))[-1] > 85


def test_rule_search(run, tmp_path):
    assert accuracies(run("rule_search --seconds 3 --epochs 3"))[-1] > 65
    assert len(list(tmp_path.glob("*-rules.json"))) == 3


def test_classic_study(run, tmp_path):
    text = run("classic_study --sets ionosphere --splits 1 --epochs 2 --rounds 1 --workers 1")
    assert all(f"| {method} |" in text for method in ("own policy", "fixed rate", "RPROP"))
    assert len(list((tmp_path / "classic-study").iterdir())) == 2


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        # The running mean of the gradient is 0.6, 0.72, then -0.696.
        (DeltaBarDelta, [-0.2, -0.35, 0.07, 0.225]),
        (SuperSAB, [-0.2, -0.32, -0.2, -0.14]),
        (RPROP, [-0.1, -0.22, -0.1, -0.04]),
    ],
)
def test_classic_optimizers_on_steps_worked_by_hand(optimizer, expected):
    weight, optimizer, path = keras.Variable(np.zeros(1, "float32")), optimizer(0.1), []
    for gradient in (2.0, 1.0, -4.0, -1.0):
        optimizer.apply([keras.ops.convert_to_tensor([gradient])], [weight])
        path.append(weight.numpy().item())
    assert path == pytest.approx(expected, abs=1e-6)


PAGES = [
    path
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_in_the_docs_trains_a_model(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    losses = names["model"].history.history["loss"]
    assert losses[-1] < losses[0]


def test_the_settings_in_the_docs_are_those_of_the_code():
    assert (
        (ROOT / "docs/settings.md").read_text().endswith(f"\n\n{settings_table(load_policy())}\n")
    )


def test_imports_point_one_way():
    without_keras = ["storage", "observation", "guards", "policy", "control", "learning", "reports"]
    layers = [*without_keras, "model", "tasks", "data_files", "engine", "jobs", "callbacks", "cli"]
    package = ROOT / "keras_qlr"
    assert {path.parent.name for path in package.glob("*/__init__.py")} == set(layers)
    for rank, layer in enumerate(layers):
        banned = [f"keras_qlr.{later}" for later in layers[rank + 1 :]] + ["keras.src"]
        banned += ["keras"] * (layer in without_keras)
        for path in (package / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    module = getattr(node, "module", node.names[0].name)
                    assert not any(f"{module}.".startswith(f"{name}.") for name in banned), path
