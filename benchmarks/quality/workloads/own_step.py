"""A model with its own ``train_step``, as generative models have. It runs on JAX only."""

from typing import Any

import keras


class OwnStep(keras.Model):
    """Minimises the mean of its own output, which is each row's loss. Targets are ignored."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if keras.backend.backend() != "jax":
            raise ValueError("The workloads with their own train_step need KERAS_BACKEND=jax.")
        super().__init__(*args, **kwargs)

    def train_step(self, state: Any, data: Any) -> Any:
        import jax

        trainable, fixed, slots, totals = state
        gradient = jax.value_and_grad(self._mean_loss, has_aux=True)
        (loss, fixed), gradients = gradient(trainable, fixed, data[0], True)
        trainable, slots = self.optimizer.stateless_apply(slots, gradients, trainable)
        logs, totals = self._tracked(totals, loss)
        return logs, (trainable, fixed, slots, totals)

    def test_step(self, state: Any, data: Any) -> Any:
        trainable, fixed, totals = state
        logs, totals = self._tracked(totals, self._mean_loss(trainable, fixed, data[0], False)[0])
        return logs, (trainable, fixed, totals)

    def _mean_loss(self, trainable: Any, fixed: Any, x: Any, training: bool) -> Any:
        losses, fixed = self.stateless_call(trainable, fixed, x, training=training)
        return losses.mean(), fixed

    def _tracked(self, totals: Any, loss: Any) -> Any:
        (tracker,) = self.metrics
        totals = tracker.stateless_update_state(totals, loss)
        return {"loss": tracker.stateless_result(totals)}, totals
