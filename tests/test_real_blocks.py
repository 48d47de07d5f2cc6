"""The mix's real fine-tunes, on a stand-in for the checkpoints."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest

from keras_qlr.cli.learn import main
from keras_qlr.tasks import real_blocks
from keras_qlr.tasks.mix import Mix

KERNELS = {
    "conv1": (64, 3, 7, 7),
    "layer1.0.conv1": (64, 64, 1, 1),
    "layer1.0.conv2": (64, 64, 3, 3),
    "layer1.0.conv3": (256, 64, 1, 1),
    "layer1.0.downsample.0": (256, 64, 1, 1),
}


def stored(name):
    layer = name.rpartition(".")[0]
    shape = KERNELS.get(layer, 256 if layer.endswith(("bn3", "downsample.1")) else 64)
    return np.random.default_rng(0).uniform(0, 0.1, shape).astype("float32")


@pytest.fixture
def mix(monkeypatch):
    monkeypatch.setattr(real_blocks, "_checkpoint", lambda _: SimpleNamespace(get_tensor=stored))
    yield Mix(real_blocks=True)
    real_blocks._image_model.cache_clear()


def test_a_real_block_has_its_checkpoints_weights_and_fits_its_rows(mix):
    task = mix.for_round(0).task("learn", 0, 8)
    first = next(x for x in task.model.layers if isinstance(x, keras.layers.Conv2D))
    assert first.get_weights()[0][1, 5, 2, 9] == stored("conv1.weight")[9, 2, 1, 5]
    assert task.model(task.train[0][:2]).shape == (2, 10)


def test_only_learning_tasks_are_real_and_only_on_request(mix):
    assert mix.task("validation", 0, 0).model is Mix().task("validation", 0, 0).model
    assert mix.task("learn", 0, 0).model is not Mix().task("learn", 0, 0).model


def test_real_blocks_do_not_go_with_ones_own_data(tmp_path, capsys):
    assert main(["--real-blocks", "--data", "ionosphere", "--out", str(tmp_path / "p.json")]) == 1
    assert "which --data replaces" in capsys.readouterr().err
