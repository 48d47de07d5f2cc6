"""Finding out what kind of model and optimizer a run has."""

import math
import re

import keras

from keras_qlr.model.history import History, history_of
from keras_qlr.model.layers import layers_in, owners_in
from keras_qlr.model.optimizers import leaf_optimizers, steps_taken
from keras_qlr.observation.profile import OPTIMIZERS, Profile
from keras_qlr.observation.weights import WeightProbe

__all__ = ["loss_names", "profile_of"]


def loss_names(model: keras.Model) -> list[str]:
    """Each compiled loss's name in lower case, whether it is a string, a function or an object."""
    losses = keras.tree.flatten(model.loss)
    return [str(getattr(x, "name", getattr(x, "__name__", x))).lower() for x in losses]


def profile_of(model: keras.Model, probe: WeightProbe, pretrained: bool | str = "auto") -> Profile:
    """`pretrained` is what the user says of the model, or "auto" to go by its weights."""
    history = History() if pretrained is False else history_of(model, steps_taken(model))
    if pretrained is True:
        history = history._replace(pretrained=True, unsure=False)
    cross_entropy = any(re.search("cross_?entropy|^(b|s?c)ce$", n) for n in loss_names(model))
    optimizer = leaf_optimizers(model.optimizer)[0]
    kinds = (kind.__name__ for kind in type(optimizer).__mro__)
    kind = next((kind for kind in kinds if kind in OPTIMIZERS), "Adam")
    momentum = getattr(
        optimizer, "momentum" if kind in ("SGD", "RMSprop", "Muon") else "beta_1", 0.0
    )
    norms = (x for x in layers_in(model) if isinstance(x, keras.layers.BatchNormalization))
    batch_norm = max((float(norm.momentum) for norm in norms if norm.trainable), default=0.0)
    return Profile(
        kind,
        momentum,
        history.pretrained,
        history.new_head,
        cross_entropy,
        batch_norm,
        warm_up_steps=int(getattr(optimizer, "warmup_steps", 0)),
        capped=isinstance(optimizer, keras.optimizers.Adafactor),
        steps_taken=steps_taken(model),
        unsure=history.unsure,
        weights=sum(math.prod(weight.shape) for weight in model.trainable_weights),
        depth=probe.depth,
        inputs=_inputs(model, probe),
        half_precision=any(v.dtype.endswith("16") for v in model.trainable_weights),
        labels_a_row=_labels_a_row(model),
    )


def _inputs(model: keras.Model, probe: WeightProbe) -> int:
    """A table has one for each of its rows, and a convolution reads a whole image."""
    place, kernel = next(iter(probe.kernels.items()))
    if kernel.lookup:
        return kernel.shape[0]
    layer = owners_in(model).get(id(model.trainable_variables[place]))
    shape = getattr(getattr(layer, "input", None), "shape", ())
    return max(math.prod(size or 1 for size in shape[1:]), round(kernel.fan_in))


def _labels_a_row(model: keras.Model) -> int:
    """Going by its outputs, where it declares them. A choice among classes is one label."""
    last = -1 if any(re.search("categorical|^s?cce$", n) for n in loss_names(model)) else None
    outputs = getattr(model, "outputs", None) or ()
    return sum(math.prod(n or 1 for n in output.shape[1:last]) for output in outputs) or 1
