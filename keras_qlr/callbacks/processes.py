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


def agreed(value: float | None) -> float | None:
    """The mean of a reading over the processes. Only on torch does each have its own."""
    if keras.backend.backend() != "torch" or (count := process_count()) == 1:
        return value
    from torch import distributed

    values: list[float | None] = [None] * count
    distributed.all_gather_object(values, value)
    given = [value for value in values if value is not None]
    return sum(given) / len(given) if given else None
