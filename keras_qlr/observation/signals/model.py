"""What kind of model and optimizer the run has."""

import numpy as np

from keras_qlr.observation.signals.signal import FLAG, signal
from keras_qlr.observation.view import View


@signal("SGD's scaled rate", "number", (1e-06, 0.003, 0.03, 0.1, 0.25, 0.6, 1.2), reads_model=True)
def sgd_rate(view: View) -> np.ndarray:
    return view.base / view.optimizer.unit(view.losses.highest)


@signal("the evenness of the first step", "number", (0.5, 0.85), reads_model=True)
def evenness(view: View) -> np.ndarray:
    return view.opening.evenness


@signal("the optimizer's momentum", "number", (0.5,), reads_model=True)
def momentum(view: View) -> float:
    return view.profile.momentum


@signal("BatchNormalization's momentum", "number", (0.01, 0.95), reads_model=True)
def batch_norm(view: View) -> float:
    return view.profile.batch_norm


@signal("the stale share of its statistics", "percent", (0.003, 0.03, 0.15, 0.5), reads_model=True)
def stale_statistics(view: View) -> float:
    return view.profile.batch_norm**view.clock.steps


@signal("the loss is a cross-entropy", "flag", FLAG, reads_model=True)
def cross_entropy(view: View) -> float:
    return view.profile.cross_entropy


@signal("the model was pretrained", "flag", FLAG, reads_model=True)
def pretrained(view: View) -> float:
    return view.profile.pretrained


@signal("the last layer is new", "flag", FLAG, reads_model=True)
def new_head(view: View) -> float:
    return view.profile.new_head


@signal("the model may be pretrained", "flag", FLAG, reads_model=True)
def unsure(view: View) -> float:
    return view.profile.unsure


@signal("the number of trainable weights", "number", (300, 2000, 10000), reads_model=True)
def size(view: View) -> float:
    return view.profile.weights


@signal("the number of labels", "number", (100, 300, 1000, 3000, 10000), reads_model=True)
def labels(view: View) -> float:
    """In an epoch."""
    return view.reading.step_rows * view.clock.length * view.profile.labels_a_row


@signal("the capacity to memorise", "number", (0.003, 0.01, 0.03, 0.1, 0.3), reads_model=True)
def capacity(view: View) -> np.ndarray:
    """Inputs for each label or, under a cross-entropy, for each nat of the labels. At about 1, even
    a linear model fits any labels."""
    first_loss = np.maximum(view.losses.highest, 0.1) if view.profile.cross_entropy else 1
    return np.asarray(view.profile.inputs / labels.compute(view) / first_loss)


@signal("the number of kernels", "number", (2, 3, 4, 6, 10, 16), reads_model=True)
def depth(view: View) -> float:
    return view.profile.depth
