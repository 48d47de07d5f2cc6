"""A model's kernels, and how many inputs each of their outputs sums over."""

import math

import keras
from keras import layers

from keras_qlr.model.layers import owners_in
from keras_qlr.observation.weights import Kernel, WeightProbe

__all__ = ["is_kernel", "kernel_of", "lora_pair", "probe_of"]

_DEPTHWISE = (
    layers.DepthwiseConv1D,
    layers.DepthwiseConv2D,
    layers.SeparableConv1D,
    layers.SeparableConv2D,
)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)


def probe_of(model: keras.Model) -> WeightProbe:
    """A probe of the trainable kernels or, in a model that has none, of whatever it trains."""
    owners = owners_in(model)
    filled = [
        (place, variable, owners.get(id(variable), model))
        for place, variable in enumerate(model.trainable_variables)
        if math.prod(variable.shape)
    ]
    kernels = [item for item in filled if is_kernel(*item[1:])]
    return WeightProbe({place: kernel_of(*rest) for place, *rest in kernels or filled})


def is_kernel(variable: keras.Variable, layer: keras.Layer) -> bool:
    offsets = (getattr(layer, name, None) for name in ("bias", "gamma", "beta"))
    return len(variable.shape) > 1 and not any(variable is offset for offset in offsets)


def lora_pair(layer: keras.Layer) -> list[keras.Variable]:
    """The two factors that train in place of the layer's kernel; none without LoRA."""
    if not getattr(layer, "lora_enabled", False):
        return []
    kind = "embeddings" if isinstance(layer, layers.Embedding) else "kernel"
    return [getattr(layer, f"lora_{kind}_{half}", None) for half in "ab"]


def kernel_of(variable: keras.Variable, layer: keras.Layer) -> Kernel:
    shape = tuple(variable.shape)
    if any(variable is factor for factor in lora_pair(layer)):
        # A change to either factor reaches the output through `rank` channels.
        lookup = isinstance(layer, layers.Embedding) and variable is layer.lora_embeddings_a
        return Kernel(shape, 1 if lookup else layer.lora_rank, lookup)
    if isinstance(layer, layers.Embedding):
        # A table that is also used in reverse may keep a second, dense kernel for that.
        lookup = variable is layer.weights[0]
    else:  # Of a custom layer's table, nothing but its name says that rows are looked up.
        lookup = "embedding" in variable.name
    return Kernel(shape, 1 if lookup else _fan_in(variable, layer), lookup)


def _fan_in(variable: keras.Variable, layer: keras.Layer) -> float:
    shape = variable.shape
    if isinstance(layer, _DEPTHWISE) and variable is not getattr(layer, "pointwise_kernel", None):
        return math.prod(shape[:-2])
    if isinstance(layer, _TRANSPOSED):  # The shape ends in (outputs, inputs).
        return max(math.prod(shape[:-2]) / math.prod(layer.strides), 1) * shape[-1]
    if isinstance(layer, layers.EinsumDense):
        axes, output = layer.equation.split(",")[1].split("->")
        return math.prod(n for axis, n in zip(axes, shape, strict=True) if axis not in output)
    return math.prod(shape[:-1])
