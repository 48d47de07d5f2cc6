"""Tasks from a user's data and model."""

import hashlib
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_qlr.model.kernels import probe_of
from keras_qlr.model.optimizers import rate_variables
from keras_qlr.model.profile import loss_names, profile_of
from keras_qlr.observation.patience import Patience
from keras_qlr.observation.profile import Profile
from keras_qlr.tasks.networks import Network, build_network
from keras_qlr.tasks.task import Rows, Split, Task, guess_loss, log_uniform, take_rows, task_rng
from keras_qlr.tasks.user_data import Dataset

__all__ = ["UserTasks", "build_for", "model_loader"]

_MLPS = (
    Network("mlp", 16, 1),
    Network("mlp", 32, 2, optimizer="momentum"),
    Network("mlp", 64, 2),
    Network("mlp", 48, 1, "dropout", optimizer="rmsprop"),
)
_MOST_SCORED_ROWS = 2048
_MOST_STEPS = 5000  # In a run whose length the user has not set.
_MODELS: dict[str, keras.Model] = {}  # The latest job's model in this process.


class UserTasks:
    """Tasks on `datasets` in turn, each with a new split, new initial weights and a starting rate.

    A fifth of the rows is only ever used for the final scores.

    Args:
        build: makes the compiled model. None takes a spread of MLPs, on standardised inputs.
        epochs: the length of every run; None varies it.
        patience: that with which every run stops early.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        build: Callable[[], keras.Model] | None = None,
        epochs: int | None = None,
        batch_size: int = 32,
        patience: Patience | None = None,
    ) -> None:
        for name, value in (("epochs", epochs), ("batch_size", batch_size)):
            if value is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, got {value}")
        self.datasets, self.build = datasets, build
        self.epochs, self.batch_size, self.patience = epochs, batch_size, patience
        self.cycle = len(datasets) * (1 if build else len(_MLPS))
        self._key = uuid.uuid4().hex
        self.population = 8 if build and not _is_cheap(self._model()) else 48
        self.profile = (
            profile_of(self._model(), probe_of(self._model())) if build else Profile("SGD")
        )
        data = ", ".join(f"{dataset} [{dataset.digest()}]" for dataset in datasets)
        model = f"model {_describe(self._model())}" if build else "a spread of MLPs"
        self._name = f"{data}; {model}; epochs {epochs or 'varied'}; batches of {batch_size}"
        self._name += f"; {patience}" if patience else ""
        for index, dataset in enumerate(datasets):
            if not build and dataset.y.ndim > 1:
                raise ValueError(
                    f"{dataset.name}: a target of several columns needs your own model"
                )
            if build:
                task = self.task("learn", 0, index)
                build_for(task.model, take_rows(task.train, np.arange(2)))

    def __str__(self) -> str:
        return self._name

    def for_round(self, number: int) -> UserTasks:
        return self

    def models(self, split: Split) -> int:
        return self.cycle

    def task(self, split: Split, seed: int, index: int) -> Task:
        rng = task_rng(split, seed, index)
        dataset = self.datasets[index % len(self.datasets)]
        order = np.random.default_rng(seed).permutation(len(dataset.x))
        held, pool = map(rng.permutation, np.split(order, [len(order) // 5]))
        # The best settings depend on the number of rows, so most of them train.
        cut = min(len(pool) // 7, _MOST_SCORED_ROWS)
        val_rows, pool = pool[:cut], pool[cut:]
        if split == "test":
            test_rows = held[:_MOST_SCORED_ROWS]
        else:
            test_rows, pool = pool[:cut], pool[cut:]
        epochs = self.epochs or round(log_uniform(rng, 5, 60))
        if not self.epochs:
            epochs = max(min(epochs, _MOST_STEPS * self.batch_size // len(pool)), 1)

        x, y = dataset.x, dataset.y
        if self.build:
            model, guess = self._model(), None
            y = _targets_for(model, dataset)
        else:
            head = {0: "mse", 2: "binary"}.get(dataset.classes, "classes")
            spec = _MLPS[index // len(self.datasets) % len(_MLPS)]
            x = x.reshape(len(x), -1)
            net = replace(spec, head=head, inputs=x.shape[1], classes=dataset.classes)
            model, guess = build_network(net), guess_loss(head, y)
            y = y if head == "classes" else y.astype("float32")[:, None]
        parts = [x[rows].reshape(len(rows), -1) for rows in (pool, val_rows, test_rows)]
        if not self.build or any(np.isnan(part).any() for part in parts):
            scaling = "passthrough" if self.build else StandardScaler()
            prepare = make_pipeline(SimpleImputer(keep_empty_features=True), scaling).fit(parts[0])
            parts = [prepare.transform(part) for part in parts]
        train, validation, test = (
            (part.reshape(-1, *x.shape[1:]), y[rows])
            for part, rows in zip(parts, (pool, val_rows, test_rows), strict=True)
        )
        stops_on_validation = self.patience is not None and self.patience.monitor == "val_loss"
        return Task(
            model,
            train,
            validation,
            test,
            min(self.batch_size, len(order) // 3),
            epochs,
            start_multiple=10 ** rng.uniform(-2, 2),
            guess_loss=guess,
            seed=int(rng.integers(2**31)),
            validates=rng.random() < 0.75 or stops_on_validation,
            patience=self.patience,
        )

    def _model(self) -> keras.Model:
        if self._key not in _MODELS:
            assert self.build
            keras.utils.set_random_seed(0)
            model = self.build()
            if not isinstance(model, keras.Model) or not model.compiled:
                raise ValueError(
                    "the model must be a compiled Keras model, with an optimizer and a loss"
                )
            rate_variables(model)
            if not model.built:
                model(self.datasets[0].x[:1])
            _MODELS.clear()
            _MODELS[self._key] = model
        return _MODELS[self._key]


def build_for(model: keras.Model, batch: Rows) -> None:
    """Have Keras create the model's weights and metrics, and check that the data fits it."""
    try:
        model.test_on_batch(*batch)
    except Exception as error:  # Each backend has its own kinds.
        shapes = keras.tree.map_structure(np.shape, batch[:2])
        cause = next((line for line in reversed(str(error).splitlines()[:4]) if line.strip()), "")
        raise ValueError(
            f"the model does not take inputs and targets of shapes {shapes}: {cause}"
        ) from error
    model.reset_metrics()


def _is_cheap(model: keras.Model) -> bool:
    """Whether many runs cost little more than one: it is small, and reads no sequence or image."""
    outputs = keras.tree.flatten([getattr(layer, "output", []) for layer in model.layers])
    flat = all(len(tensor.shape) <= 2 for tensor in (*outputs, *getattr(model, "inputs", ())))
    return flat and model.count_params() < 20_000


def _targets_for(model: keras.Model, dataset: Dataset) -> np.ndarray:
    """The targets in the form that the model's loss takes."""
    loss = loss_names(model)[0]
    y = dataset.y
    if dataset.classes and y.ndim == 1 and "categorical" in loss:
        return y if "sparse" in loss else np.eye(dataset.classes, dtype="float32")[y]
    if dataset.classes and "binary" not in loss and dataset.levels is not None:
        y = dataset.levels[y]  # Whole numbers under a regression loss are values after all.
    return y.astype("float32").reshape(len(y), *(y.shape[1:] or (1,)))


def _describe(model: keras.Model) -> str:
    digest = hashlib.sha256(str(model.optimizer.get_config() | {"name": ""}).encode())
    for weight in model.get_weights():
        digest.update(weight.tobytes())
    return f"of {model.count_params()} weights [{digest.hexdigest()[:12]}]"


def model_loader(path: Path) -> Callable[[], keras.Model]:
    """A picklable function that loads a .keras file, on machines that cannot see it too."""
    if path.suffix != ".keras":
        raise ValueError(
            f"{path}: the model must be a .keras file, which loads without running code"
        )
    return partial(_load_model, path.name, path.read_bytes())


def _load_model(name: str, content: bytes) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(content)
        try:
            return keras.saving.load_model(path, safe_mode=True)
        except Exception as error:  # Keras has no error kind of its own for a bad file.
            cause = str(error).replace(str(path), name).strip().splitlines()[0][:300]
            raise ValueError(f"{name} does not load in Keras's safe mode: {cause}") from error
