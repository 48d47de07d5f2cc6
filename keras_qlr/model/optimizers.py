"""A compiled model's rates and training state, for the callbacks and the engine alike."""

from contextlib import nullcontext
from typing import Any

import keras

from keras_qlr.model.variables import to_numpy

__all__ = [
    "batches_a_step",
    "leaf_optimizers",
    "momentum_variables",
    "rate_variables",
    "state_variables",
    "steps_taken",
]

# ScheduleFreeAdamW is not among them: what it calls momentum is a copy of the weights.
_WITH_MOMENTUM = tuple(
    getattr(keras.optimizers, name)
    for name in ("Adam", "Adamax", "Lamb", "Lion", "Muon", "Nadam", "RMSprop", "SGD")
)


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
    if not leaf_optimizers(model.optimizer):  # A MultiOptimizer whose map is a function.
        if not model.built:
            raise ValueError(
                "A MultiOptimizer whose map is a function needs a built model, as its rates are "
                "unknown until then. Start the model with keras.Input."
            )
        _build(model)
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
    """All that training may change. Builds the optimizer's slots, if it has none yet."""
    _build(model)
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


def momentum_variables(model: keras.Model) -> list[keras.Variable]:
    """The sums of earlier steps, which an undo sets to zero.

    They would otherwise push the weights the same way again. Under SGD and RMSprop they even have
    the old rate in them, so no cut would slow them.
    """
    leaves = (leaf for leaf in leaf_optimizers(model.optimizer) if isinstance(leaf, _WITH_MOMENTUM))
    return [v for leaf in leaves for v in leaf.variables if v.name.endswith("_momentum")]


def _build(model: keras.Model) -> None:
    if not model.optimizer.built:
        with getattr(getattr(model, "distribute_strategy", None), "scope", nullcontext)():
            model.optimizer.build(model.trainable_variables)


def batches_a_step(model: keras.Model) -> int:
    """Above 1 with gradient accumulation. The controller counts steps, not batches."""
    return leaf_optimizers(model.optimizer)[0].gradient_accumulation_steps or 1


def steps_taken(model: keras.Model) -> int:
    return int(to_numpy(leaf_optimizers(model.optimizer)[0].iterations))
