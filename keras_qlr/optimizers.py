"""A compiled model's rates and training state, for the callbacks and the engine alike."""

import re
from contextlib import nullcontext
from typing import Any

import keras

from keras_qlr.control.weights import Traits, looks_trained
from keras_qlr.variables import to_numpy

__all__ = [
    "batches_a_step",
    "leaf_optimizers",
    "loss_names",
    "rate_variables",
    "state_variables",
    "steps_taken",
    "traits_of",
]

# The opening is measured on the first step. Under gradient noise Adam's later steps shrink to a
# quarter of it. Those of the first group stay as large, and those of the last shrink further.
_PACES = {
    **{"Lion": 0.2, "Lamb": 0.2, "Muon": 0.3},
    **{"Adam": 1.0, "SGD": 1.0, "Adadelta": 1.0},
    **{"RMSprop": 2.0, "Adagrad": 2.0, "Adamax": 3.0},
}
_PLAIN_RATES = {"SGD": 1.0, "Adagrad": 10.0, "Adadelta": 100.0}  # The last two at small gradients.


def leaf_optimizers(optimizer: Any) -> list[Any]:
    """The optimizers that hold the rates, from inside loss scaling and `MultiOptimizer`."""
    if hasattr(optimizer, "inner_optimizer"):
        return leaf_optimizers(optimizer.inner_optimizer)
    if hasattr(optimizer, "optimizers"):
        return [leaf for part in optimizer.optimizers for leaf in leaf_optimizers(part)]
    return [optimizer]


def rate_variables(model: keras.Model) -> list[keras.Variable]:
    """The variables that set the model's rates. Raises if writing them would not steer it."""
    if getattr(model, "optimizer", None) is None:
        raise ValueError("The model has no optimizer. Compile it with one.")
    leaves = leaf_optimizers(model.optimizer)
    for name, value in sorted(vars(model).items(), key=lambda item: item[0].startswith("_")):
        held = value.values() if isinstance(value, dict) else value
        held = held if isinstance(value, dict | list | tuple) else [value]
        others = [item for item in held if isinstance(item, keras.optimizers.Optimizer)]
        if any(leaf not in leaves for other in others for leaf in leaf_optimizers(other)):
            raise ValueError(
                f"The model trains with its own optimizer `{name}`, and only `model.optimizer` can "
                "be steered. Pass one optimizer to `compile` and use it in `train_step`, or "
                "remove the callback."
            )
    for leaf in leaves:
        if not isinstance(leaf.learning_rate, keras.Variable):
            raise ValueError(
                f"The learning rate of {leaf.name} is a schedule or a function, so it cannot be "
                "steered. Give the optimizer a plain number: the policy supplies the schedule."
            )
        if isinstance(leaf, keras.optimizers.Ftrl):
            raise ValueError(
                "Ftrl recomputes the weights from its learning rate, so changing the rate would "
                "rescale the model. Use another optimizer, such as Adagrad, or remove the callback."
            )
    return [leaf.learning_rate for leaf in leaves]


def state_variables(model: keras.Model) -> list[keras.Variable]:
    """All that training changes. Builds the optimizer's slots, if it has none yet."""
    if not model.optimizer.built:
        with getattr(getattr(model, "distribute_strategy", None), "scope", nullcontext)():
            model.optimizer.build(model.trainable_variables)
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


def batches_a_step(model: keras.Model) -> int:
    """Above 1 with gradient accumulation. The controller counts steps, not batches."""
    return leaf_optimizers(model.optimizer)[0].gradient_accumulation_steps or 1


def steps_taken(model: keras.Model) -> int:
    return int(to_numpy(leaf_optimizers(model.optimizer)[0].iterations))


def loss_names(model: keras.Model) -> list[str]:
    """Each compiled loss's name in lower case, whether it is a string, a function or an object."""
    losses = keras.tree.flatten(model.loss)
    return [str(getattr(x, "name", getattr(x, "__name__", x))).lower() for x in losses]


def traits_of(model: keras.Model) -> Traits:
    vectors = [v for v in model.trainable_weights if len(v.shape) == 1 or v.name == "bias"]
    # A model that its first execution builds is only looked at after it.
    stepped = steps_taken(model) > model.steps_per_execution
    pretrained = stepped or looks_trained(to_numpy(v) for v in vectors)
    cross_entropy = any(re.search("cross_?entropy|^(b|s?c)ce$", n) for n in loss_names(model))
    new_head = pretrained and bool(vectors) and not to_numpy(vectors[-1]).any()
    optimizer = leaf_optimizers(model.optimizer)[0]
    kinds = (kind.__name__ for kind in type(optimizer).__mro__)
    kind = next((kind for kind in kinds if kind in _PACES), "Adam")
    pace, plain_rate = _PACES[kind], _PLAIN_RATES.get(kind, 0.0)
    momentum = getattr(optimizer, "beta_1", 0.0)
    if kind in ("SGD", "RMSprop"):  # Their momentum adds steps up, where Adam's averages them.
        momentum = optimizer.momentum
        share = max(1 - momentum, 0.01)
        pace, plain_rate = pace * share**0.6, plain_rate * share
    norms = (x for x in _layers_in(model) if isinstance(x, keras.layers.BatchNormalization))
    batch_norm = max((float(norm.momentum) for norm in norms if norm.trainable), default=0.0)
    return Traits(pretrained, cross_entropy, momentum, pace, plain_rate, new_head, batch_norm)


def _layers_in(model: keras.Model) -> list[keras.Layer]:
    """At any depth. Custom layers have no `layers`, so this goes through their attributes."""
    found, seen = [model], {id(model)}
    for layer in found:
        for value in vars(layer).values():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, keras.Layer) and id(item) not in seen:
                    found.append(item)
                    seen.add(id(item))
    return found
