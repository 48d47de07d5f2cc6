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


@signal("the number of kernels", "number", (2, 3, 4, 6, 10, 16), reads_model=True)
def depth(view: View) -> float:
    return view.profile.depth
