"""Keras's own train and test steps, looped over batches and over a population.

This is the only part of the engine that differs by backend. A state is a list with an array for
each of `state_variables`, with the members on the first axis. Batches have the steps on theirs,
and only the first `count` are used.
"""

from collections.abc import Callable
from typing import Any, Protocol

import keras
import numpy as np

from keras_qlr.model.optimizers import state_variables
from keras_qlr.model.variables import read_values, to_numpy, write_values

__all__ = ["COMPILING", "Backend", "State", "backend_for", "forget_compiled"]

type State = list[Any]


class Backend(Protocol):
    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]: ...

    def loop(self, state: State, batches: Any, count: Any, training: bool) -> tuple[State, Any]:
        """Run the batches for each member. Returns the new state and each member's mean loss."""
        ...

    def measure(self, state: State, batches: Any, count: Any, name: str) -> Any:
        """Each member's value of a compiled metric over all the batches."""
        ...


def backend_for(model: keras.Model, compiled: bool) -> Backend:
    return COMPILING.get(keras.backend.backend() if compiled else "", _Plain)(model)


def forget_compiled() -> None:
    """Free the programs of engines that are gone. Only JAX keeps them."""
    if keras.backend.backend() == "jax":
        import jax

        jax.clear_caches()


def _batch(batches: Any, step: Any) -> Any:
    return keras.tree.map_structure(lambda part: None if part is None else part[step], batches)


class _Jax:
    def __init__(self, model: keras.Model) -> None:
        self.model = model

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import jax

        return jax.jit(function)

    def loop(self, state: State, batches: Any, count: Any, training: bool) -> tuple[State, Any]:
        import jax
        import jax.numpy as jnp

        model = self.model
        first = len(model.trainable_variables)
        second = first + len(model.non_trainable_variables)
        fresh = [jnp.zeros(v.shape, v.dtype) for v in model.metrics_variables]

        def step(i: Any, carried: tuple[State, Any]) -> tuple[State, Any]:
            values, total = carried
            parts = (values[:first], values[first:second], values[second:])
            if training:
                logs, (*updated, _) = model.train_step((*parts, fresh), _batch(batches, i))
                values = [value for part in updated for value in part]
            else:
                logs, _ = model.test_step((*parts[:2], fresh), _batch(batches, i))
            return values, total + logs["loss"]

        def member(values: State) -> tuple[State, Any]:
            values, total = jax.lax.fori_loop(0, count, step, (values, jnp.zeros(())))
            return values, total / count

        return jax.vmap(member)(state)

    def measure(self, state: State, batches: Any, count: Any, name: str) -> Any:
        import jax
        import jax.numpy as jnp

        model = self.model
        first = len(model.trainable_variables)
        second = first + len(model.non_trainable_variables)

        def member(values: State) -> Any:
            def step(i: Any, carried: tuple[State, Any]) -> tuple[State, Any]:
                parts = (values[:first], values[first:second], carried[0])
                logs, (*_, totals) = model.test_step(parts, _batch(batches, i))
                return list(totals), jnp.mean(logs[name], dtype="float32")

            fresh = [jnp.zeros(v.shape, v.dtype) for v in model.metrics_variables]
            return jax.lax.fori_loop(0, count, step, (fresh, jnp.zeros((), "float32")))[1]

        return jax.vmap(member)(state)


class _TensorFlow:
    """TensorFlow's step is not pure, so each member in turn is loaded into the real variables."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import tensorflow as tf

        return tf.function(function, jit_compile=True)

    def loop(self, state: State, batches: Any, count: Any, training: bool) -> tuple[State, Any]:
        import tensorflow as tf

        model, variables = self.model, state_variables(self.model)

        def step(i: Any, total: Any) -> tuple[Any, Any]:
            model.reset_metrics()
            logs = (model.train_step if training else model.test_step)(_batch(batches, i))
            return i + 1, total + tf.cast(logs["loss"], "float32")

        def member(values: State) -> tuple[State, Any]:
            self._load(values)
            _, total = tf.while_loop(lambda i, _: i < count, step, (0, 0.0), parallel_iterations=1)
            updated = [tf.identity(v.value) for v in variables] if training else []
            return updated, total / tf.cast(count, "float32")

        kinds = ([value.dtype for value in state] if training else [], tf.float32)
        return tf.map_fn(member, state, fn_output_signature=kinds, parallel_iterations=1)

    def measure(self, state: State, batches: Any, count: Any, name: str) -> Any:
        import tensorflow as tf

        def step(i: Any, _: Any) -> tuple[Any, Any]:
            value = self.model.test_step(_batch(batches, i))[name]
            return i + 1, tf.reduce_mean(tf.cast(value, "float32"))

        def member(values: State) -> Any:
            self._load(values)
            self.model.reset_metrics()
            return tf.while_loop(lambda i, _: i < count, step, (0, 0.0), parallel_iterations=1)[1]

        return tf.map_fn(member, state, fn_output_signature=tf.float32, parallel_iterations=1)

    def _load(self, values: State) -> None:
        for variable, value in zip(state_variables(self.model), values, strict=True):
            variable.assign(value)


class _Plain:
    """One call of Keras for each batch: for torch, and for models that do not compile."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def loop(self, state: State, batches: Any, count: Any, training: bool) -> tuple[State, Any]:
        model, variables = self.model, state_variables(self.model)
        run = model.train_on_batch if training else model.test_on_batch
        members, losses = [], np.zeros(len(state[0]))
        for member in range(len(losses)):
            write_values(variables, [to_numpy(values[member]) for values in state])
            for i in range(int(count)):
                model.reset_metrics()
                losses[member] += run(*_batch(batches, i), return_dict=True)["loss"] / int(count)
            if training:
                members.append(read_values(variables))
        return [np.stack(values) for values in zip(*members, strict=True)], losses

    def measure(self, state: State, batches: Any, count: Any, name: str) -> Any:
        results, size = np.zeros(len(state[0])), keras.tree.flatten(batches)[0].shape[1]
        x, y, weights = keras.utils.unpack_x_y_sample_weight(
            keras.tree.map_structure(
                lambda part: np.concatenate(to_numpy(part)[: int(count)]), batches
            )
        )
        for member in range(len(results)):
            write_values(state_variables(self.model), [to_numpy(part[member]) for part in state])
            logs = self.model.evaluate(x, y, size, 0, weights, return_dict=True)
            results[member] = np.mean(to_numpy(logs[name]))
        return results


COMPILING: dict[str, Callable[..., Backend]] = {"jax": _Jax, "tensorflow": _TensorFlow}
