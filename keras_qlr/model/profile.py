"""Finding out what kind of model and optimizer a run has."""

import re

import keras

from keras_qlr.model.optimizers import leaf_optimizers, steps_taken
from keras_qlr.model.variables import to_numpy
from keras_qlr.observation.profile import OPTIMIZERS, Profile
from keras_qlr.observation.weights import looks_trained

__all__ = ["layers_in", "loss_names", "profile_of"]


def loss_names(model: keras.Model) -> list[str]:
    """Each compiled loss's name in lower case, whether it is a string, a function or an object."""
    losses = keras.tree.flatten(model.loss)
    return [str(getattr(x, "name", getattr(x, "__name__", x))).lower() for x in losses]


def profile_of(model: keras.Model) -> Profile:
    vectors = [v for v in model.trainable_weights if len(v.shape) == 1 or v.name == "bias"]
    # A model that its first execution builds is only looked at after it.
    stepped = steps_taken(model) > model.steps_per_execution
    pretrained = stepped or looks_trained(to_numpy(v) for v in vectors)
    cross_entropy = any(re.search("cross_?entropy|^(b|s?c)ce$", n) for n in loss_names(model))
    new_head = pretrained and bool(vectors) and not to_numpy(vectors[-1]).any()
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
        pretrained,
        new_head,
        cross_entropy,
        batch_norm,
        warm_up_steps=int(getattr(optimizer, "warmup_steps", 0)),
        capped=isinstance(optimizer, keras.optimizers.Adafactor),
        steps_taken=steps_taken(model),
    )


def layers_in(model: keras.Model) -> list[keras.Layer]:
    """At any depth. Custom layers have no `layers`, so this goes through their attributes."""
    found, seen = [model], {id(model)}
    for layer in found:
        for value in vars(layer).values():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, keras.Layer) and id(item) not in seen:
                    found.append(item)
                    seen.add(id(item))
    return found
