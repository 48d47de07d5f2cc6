"""A `fit` that several processes share. They must all take the same actions."""

import keras

__all__ = ["agreed", "process_count"]


def process_count() -> int:
    """Always 1 on TensorFlow, where Keras 3 has no multi-worker `fit`."""
    if keras.backend.backend() == "jax":
        import jax

        return int(jax.process_count())
    if keras.backend.backend() == "torch":
        from torch import distributed

        if distributed.is_available() and distributed.is_initialized():
            return int(distributed.get_world_size())
    return 1


def agreed(*values: float) -> list[float]:
    """The mean of each reading over the processes. Only on torch does each have its own."""
    if keras.backend.backend() != "torch" or (count := process_count()) == 1:
        return list(values)
    from torch import distributed

    gathered = [values] * count
    distributed.all_gather_object(gathered, values)
    return [sum(column) / count for column in zip(*gathered, strict=True)]
