"""Small real models and data, shared by the tests that call `fit`."""

import keras
import numpy as np
import pytest

from keras_qlr.model.variables import read_values, write_values

BACKEND = keras.backend.backend()
only_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="written with TensorFlow")

if BACKEND == "tensorflow":
    import tensorflow as tf

    # It optimises the input pipeline anew at each epoch, which is half of a tiny model's time.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


def make_data(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4)).astype("float32")
    y = x[:, :1] - 0.5 * x[:, 1:2] + 0.5 * np.abs(x[:, 2:3]) + rng.normal(0, 0.1, (rows, 1))
    return x, y.astype("float32")


X, Y = make_data(256, 0)
VAL = make_data(128, 1)
GOOD = 0.12  # Guessing scores 1.35 on this data, and a perfect model 0.01.


def make_model(optimizer=None, loss="mse", middle=(), seed=0, **compile_options):
    keras.utils.set_random_seed(seed)
    layers = [keras.Input((4,)), keras.layers.Dense(16, "relu"), *middle, keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(optimizer or keras.optimizers.Adam(1e-5), loss, **compile_options)
    return model


def fit(model, callbacks, epochs=10, **options):
    options = {"x": X, "y": Y, "validation_data": VAL, "shuffle": False, "verbose": 0} | options
    return model.fit(epochs=epochs, callbacks=callbacks, **options).history


def error(model):
    """Mean squared error on the validation rows, whatever the model's own loss."""
    prediction = keras.ops.convert_to_numpy(model(VAL[0]))
    return float(np.mean((prediction - VAL[1]) ** 2))


def final_score(history):
    """The validation loss of the epoch that a run ends on, if it is the last or the best."""
    return min(history["val_loss"]) if history["undone"][-1] else history["val_loss"][-1]


def rate(model):
    return float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


class Sabotage(keras.callbacks.Callback):
    """Multiplies the weights by `factor` just before one batch."""

    def __init__(self, epoch, batch, factor=np.nan, only_trainable=False):
        super().__init__()
        self.when, self.factor, self.only_trainable = (epoch, batch), factor, only_trainable

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == self.when:
            weights = self.model.trainable_weights if self.only_trainable else self.model.weights
            write_values(weights, [value * self.factor for value in read_values(weights)])


class Charge(keras.layers.Layer):
    """Adds its weight, which only the user sets, to the loss."""

    def __init__(self, shape):
        super().__init__()
        self.weight = self.add_weight(shape=shape, initializer="zeros", trainable=False)

    def call(self, x):
        self.add_loss(keras.ops.mean(self.weight))
        return x


class Spy(keras.callbacks.Callback):
    """Notes the weights after each epoch, and the validation loss before any callback has it."""

    def __init__(self):
        super().__init__()
        self.weights, self.val_losses = [], []

    def on_test_end(self, logs=None):
        self.val_losses.append(logs["loss"])

    def on_epoch_end(self, epoch, logs=None):
        self.weights.append(self.model.get_weights())
