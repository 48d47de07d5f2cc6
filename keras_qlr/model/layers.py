"""The layers of a model, at any depth, and which of them holds each weight."""

import keras

__all__ = ["layers_in", "owners_in"]


def layers_in(model: keras.Model) -> list[keras.Layer]:
    """Outer layers first. Custom layers have no `layers`, so this goes through their attributes."""
    found, seen = [model], {id(model)}
    for layer in found:
        for value in vars(layer).values():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, keras.Layer) and id(item) not in seen:
                    found.append(item)
                    seen.add(id(item))
    return found


def owners_in(model: keras.Model) -> dict[int, keras.Layer]:
    """For the id of each weight, the innermost layer that has it: the one with fewest weights."""
    held = [(layer, layer.weights) for layer in layers_in(model)]
    held.sort(key=lambda pair: (not isinstance(pair[0], keras.Model), -len(pair[1])))
    return {id(weight): layer for layer, weights in held for weight in weights}
